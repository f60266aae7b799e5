/* HTTP/2 on the wire, for both sides: nghttp2, with streams tied to exchanges. */
#pragma once

#include "gate/http/exchange.h"

#include <nghttp2/nghttp2.h>

struct h2_stream {
    struct list link;
    int32_t id;
    struct exchange *exchange; /* NULL before the guest's head is whole, and after a drop */
    struct head head;          /* the one that is arriving */
    size_t head_size;

    size_t unacknowledged; /* received, and not yet given back to the window */
    size_t window, passed; /* its size, and what has gone through it at that size */
    bool deferred;         /* nghttp2 waits to be told of more to send */
    bool reset, closed;
};

struct h2;

/* What the two ends do differently. */
struct h2_role {
    bool faces_guest;
    void (*on_head)(struct h2 *h2, struct h2_stream *stream); /* not for trailers */
    void (*on_close)(struct h2 *h2, struct h2_stream *stream, uint32_t code);
    void (*on_malformed)(struct h2 *h2, struct h2_stream *stream); /* optional */
};

struct h2 {
    struct side side;
    const struct h2_role *role;
    nghttp2_session *ng;
    struct list streams;
    size_t stream_count;
    int32_t heading; /* the stream whose head is arriving, which holds up all the others; or 0 */
    bool greeted;    /* the peer's settings have come */
    bool broken;
};

void h2_init(struct h2 *h2, const struct h2_role *role);
void h2_fini(struct h2 *h2);

struct h2_stream *h2_stream_new(struct h2 *h2);
void h2_stream_free(struct h2 *h2, struct h2_stream *stream);
void h2_stream_reset(struct h2 *h2, struct h2_stream *stream, uint32_t code);

/* Each queues a head. With a final one goes the body, as it comes. */
bool h2_submit_request(struct h2 *h2, struct h2_stream *stream);
void h2_submit_response(struct h2 *h2, struct h2_stream *stream, const struct head *head);

/* Sets the callback through which those bodies leave. */
void h2_set_body_sender(nghttp2_session_callbacks *callbacks);

/* A step is these three. */
void h2_receive(struct h2 *h2);
void h2_stream_update(struct h2 *h2, struct h2_stream *stream);
void h2_send(struct h2 *h2);

/* Whether nothing more can happen on the connection. */
bool h2_is_over(const struct h2 *h2);

static inline struct message *h2_inbound(const struct h2 *h2, const struct h2_stream *stream)
{
    return h2->role->faces_guest ? &stream->exchange->request : &stream->exchange->response;
}

static inline struct message *h2_outbound(const struct h2 *h2, const struct h2_stream *stream)
{
    return h2->role->faces_guest ? &stream->exchange->response : &stream->exchange->request;
}
