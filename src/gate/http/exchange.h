/*
 * A request and its response, in no particular version of HTTP. The guest's side owns it. Each call
 * wakes the side that has something to do about it.
 */
#pragma once

#include "gate/http/head.h"
#include "gate/http/session.h"

#define EXCHANGE_INTERIM_MAX 8 /* 1xx heads that wait for the guest; further ones are dropped */

struct message {
    struct head head, trailers;
    struct buf body; /* what has arrived, and has not been sent on */
    size_t ready;    /* how much of that may be */
    bool ended;      /* all of it has arrived */
};

struct exchange {
    struct session *session;
    struct list link, waiting;
    struct side *server; /* NULL while it waits for one, and once that has no more to do with it */

    struct message request, response;
    struct head *interim[EXCHANGE_INTERIM_MAX];
    size_t interim_count;

    char host[NAME_SIZE]; /* a canonical name, or else an address */
    bool host_is_name;
    bool by_address; /* it goes to the flow's address, whatever its host */

    bool websocket; /* the request asks for one */
    bool tunnel;    /* the server has agreed: each body now lasts until its sender hangs up */
    bool bodiless;  /* the response has no body, whatever its head says */
    bool local;     /* the response is the gate's own */
    bool answering; /* the guest's side has started on the response's head */
    bool cut;       /* the response will never end */

    struct buf replay; /* what has been sent of the request's body, while that can be repeated */
    bool unrepeatable;
    unsigned attempts;
    size_t window_lent;

    struct secrecy *secrecy; /* see secrets.h */
};

static inline bool message_is_drained(const struct message *message)
{
    return message->ended && message->body.size == 0;
}

static inline bool exchange_has_response(const struct exchange *exchange)
{
    return exchange->response.head.status != 0;
}

/* Whether the rest of this message is unwanted. Masking can give up on a response in mid-read. */
static inline bool exchange_has_dropped(const struct exchange *exchange,
                                        const struct message *message)
{
    return message == &exchange->response && (exchange->local || exchange->cut);
}

/* What to dial: NULL for the flow's address. */
static inline const char *exchange_server_name(const struct exchange *exchange)
{
    return exchange->by_address ? NULL : exchange->host;
}

bool exchange_method_is(const struct exchange *exchange, const char *method);
bool exchange_expects_body(const struct exchange *exchange); /* going by its method */
bool exchange_is_idempotent(const struct exchange *exchange);

/* For the guest's side. */

/* Takes a head that has been through head_check(), and either refuses it or finds it a server. */
struct exchange *exchange_start(struct session *session, struct head *request);
void exchange_free(struct exchange *exchange);

/* Moves the oldest 1xx head, if there is one, to `head`. */
bool exchange_take_interim(struct exchange *exchange, struct head *head);

/* For both. `message` is the request or the response. */

/* Adds to the body. That costs no copy if `data` is already in the room right behind it. */
void exchange_add_body(struct exchange *exchange, struct message *message, const void *data,
                       size_t size);

/* Takes the trailers, which may be empty. */
void exchange_end_body(struct exchange *exchange, struct message *message, struct head *trailers);

/* Moves `size` ready bytes to `out`. */
void exchange_take_body(struct exchange *exchange, struct message *message, size_t size,
                        struct buf *out);

/* For a server's side. Any call that brings it part of a response may make it drop the exchange. */

/* Takes a head, interim or final, that has been through head_check(). */
void exchange_respond(struct exchange *exchange, struct head *response);

/* Lets go of it. Unless the response has ended, that is a failure, and `why` goes to the guest. */
void exchange_release(struct exchange *exchange, const char *why);

/* The same, but it is given to another server if it can be. The caller knows that to be harmless.
 */
void exchange_retry(struct exchange *exchange, const char *why);

/* For anyone. */

/* Takes it from its server, or out of the line for one. */
void exchange_withdraw(struct exchange *exchange);

/*
 * Withdraws it, and answers with a line of text in place of the server. If it is too late for that,
 * the response is cut off.
 */
void exchange_fail(struct exchange *exchange, unsigned status, const char *format, ...)
    printf_like(3);

/* The same for something that the guest may not do, which the daemon is told of. */
void exchange_refuse(struct exchange *exchange, unsigned status, const char *reason,
                     const char *rule);
