/*
 * One request and its response. This is all that a handler sees of HTTP.
 *
 * A handler gets the exchange as soon as the head has arrived, and has it until `on_end`. The
 * functions here only queue bytes, so they may be called from anywhere. The callbacks come from the
 * event loop, and never from inside one of these.
 */
#pragma once

#include "gateway/http/message.h"

#include <ev.h>

/* With this much waiting to be taken, in either direction, the sender should wait. */
#define EXCHANGE_WINDOW (64 * KiB)
#define EXCHANGE_CHUNKED (-1)

struct exchange {
    struct message request;

    /* The handler's to set. */
    void *arg;
    void (*on_body)(void *arg); /* the body has grown, or has ended */
    void (*on_room)(void *arg); /* after exchange_is_congested(): all has been sent */
    void (*on_end)(void *arg);  /* once: it has been answered, or the client has gone */
    bool streams;               /* the body may take any time, as long as it keeps coming */
    bool last;                  /* close the connection afterwards */
    struct buf headers;         /* for the response, each with its CRLF */

    enum {
        EXCHANGE_UNANSWERED,
        EXCHANGE_ANSWERING,
        EXCHANGE_TUNNEL,
        EXCHANGE_ANSWERED,
        EXCHANGE_BROKEN,
    } phase;
    bool chunked, bodiless, congested;
    size_t body_window;
    struct buf out;
    ev_async wake; /* is fed an event when the connection has something new to do */
};

/* Takes bytes from the front of the request's body, which makes room for more. */
void exchange_consume(struct exchange *exchange, size_t size);

/* No more is read while the body's queue has this much: at first, EXCHANGE_WINDOW. */
void exchange_set_window(struct exchange *exchange, size_t size);

static inline bool exchange_has_all(const struct exchange *exchange)
{
    return exchange->request.stage == MESSAGE_WHOLE;
}

/* Adds to `headers`. The value must be ours, or else free of control characters. */
void exchange_add_header(struct exchange *exchange, const char *name, const char *value);

/* Sends the response's head. `length` is that of its body, or EXCHANGE_CHUNKED. */
void exchange_begin(struct exchange *exchange, unsigned status, int64_t length);
void exchange_write(struct exchange *exchange, const void *data, size_t size);
void exchange_finish(struct exchange *exchange);

/* All three in one. */
void exchange_answer(struct exchange *exchange, unsigned status, const char *type, const void *data,
                     size_t size);

/*
 * Answers 101. From then on the request's body is whatever the client sends, and ends when it shuts
 * down; and what is written goes out as it is.
 */
void exchange_tunnel(struct exchange *exchange);

/* Resets the connection, so that half of a response cannot pass for a whole one. */
void exchange_break(struct exchange *exchange);

/* Whether the client has fallen behind. If so, `on_room` runs once it has caught up. */
bool exchange_is_congested(struct exchange *exchange);

static inline bool exchange_is_over(const struct exchange *exchange)
{
    return exchange->phase >= EXCHANGE_ANSWERED;
}
