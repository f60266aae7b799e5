/*
 * One request, from its head to the daemon's last word on it.
 *
 * A handler is a chain of calls to the daemon, one at a time. It starts each with errand_await(),
 * opens each callback with errand_has_failed(), and ends with an answer. It frees nothing: an
 * errand goes, from the event loop, once it has neither a client nor a call.
 *
 * When the client goes, the call is cancelled, and whatever would answer does nothing. An errand of
 * DIALECT_API carries on regardless, so that a change of two steps is not left after the first.
 */
#pragma once

#include "gateway/gateway.h"
#include "gateway/http/url.h"
#include "gateway/trunk.h"

#include <jansson.h>

#define ERRAND_BODY_MAX (2 * MiB)
#define ERRAND_VALUES_MAX 16384
#define ACCOUNT_WEIGHT_MAX (64 * MiB)

enum dialect {
    DIALECT_API,    /* JSON each way, under an API key */
    DIALECT_BYTES,  /* the handler reads the body itself */
    DIALECT_UNARY,  /* Connect: a message each way */
    DIALECT_STREAM, /* Connect: a message, and frames in reply */
    DIALECT_FEED,   /* Connect: frames each way, which the handler takes as they come */
};

enum fault {
    FAULT_INVALID,
    FAULT_UNAUTHENTICATED,
    FAULT_DENIED,
    FAULT_NOT_FOUND,
    FAULT_EXISTS,
    FAULT_CONFLICT,
    FAULT_TOO_LARGE,
    FAULT_BUSY,
    FAULT_INTERNAL,
    FAULT_LACKING,
    FAULT_UNREACHABLE,
    FAULT_UNAVAILABLE,
    FAULT_TIMEOUT,
    FAULT_NO_SPACE,
};

struct errand;

typedef void route_fn(struct errand *errand);

struct route {
    const char *method;
    const char *path; /* a `*` is one segment: the operand */
    enum dialect dialect;
    route_fn *start;
    bool takes_query;
};

struct errand {
    struct gateway *gateway;
    const struct route *route;
    struct account *account;
    struct exchange *exchange; /* NULL once the client has gone */
    struct hutch *hutch;

    /* The request. */
    char sandbox[ID_SIZE];
    const char *operand, *user; /* each may be NULL */
    uint32_t port;
    struct url_query query;
    json_t *body;

    /* The handler's to set. */
    void *state;
    route_fn *on_body, *on_room, *on_free;
    uint32_t downloads[2]; /* are held back while the client is behind */
    bool lingers;          /* its call is not cancelled when the client goes */

    void (*then)(struct errand *errand, const char *path); /* see path.h */
    struct trunk_user trunk;
    uint32_t call;
    size_t weight;
    struct buf kept;
    ev_timer heartbeat;
    ev_async review;
};

struct errand *errand_new(struct gateway *gateway, struct exchange *exchange);

/* Sets `sandbox` from a public id, or refuses if that is not the account's, which may be NULL. */
bool errand_aim(struct errand *errand, const struct account *account, const char *public_id);

/* Reads the body if the dialect has one, finds a connection, and starts the route. */
void errand_admit(struct errand *errand, struct account *account);

/* NULL if there is none, or no client. */
const char *errand_header(const struct errand *errand, const char *name);

/* Has `memory` freed with the errand, and returns it. */
void *errand_keep(struct errand *errand, void *memory);

#define errand_new_state(errand, type)                                                             \
    ((type *)((errand)->state = errand_keep(errand, mem_new(type))))

/* Counts memory that it holds against the account, in place of the last count. May refuse. */
bool errand_weigh(struct errand *errand, size_t weight);

/* Takes a frame from the body, into `body`. Returns false if none is whole, or after refusing. */
bool errand_take_frame(struct errand *errand);

/* Takes what an asynchronous call of libhutch returned. */
void errand_await(struct errand *errand, uint32_t call);

/* If this returns true, the errand has been answered, and the callback must return. */
bool errand_has_failed(struct errand *errand, const struct hutch_error *error);

/* For a callback that has a use for one kind of failure. */
static inline const struct hutch_error *unless(const struct hutch_error *error,
                                               enum hutch_code code)
{
    return error && error->code == code ? NULL : error;
}

/* Whether it can no longer be answered, or has been. */
static inline bool errand_is_over(const struct errand *errand)
{
    return !errand->exchange || exchange_is_over(errand->exchange);
}

/* Answers, in answer.c. Each takes over its JSON. */

/* Returns false, for the caller to pass on. */
bool errand_refuse(struct errand *errand, enum fault fault, const char *format, ...) printf_like(3);
void errand_fail(struct errand *errand, enum hutch_code code, const char *message);
void errand_fail_as_gone(struct errand *errand, const char *why);

/* `body` may be NULL. */
void errand_reply(struct errand *errand, unsigned status, json_t *body);

/* Part of a response that has begun. */
void errand_write(struct errand *errand, const void *data, size_t size);

/* One frame of a Connect stream, and the last. */
void errand_send(struct errand *errand, json_t *message);
void errand_send_text(struct errand *errand, const void *json, size_t size);
void errand_end_stream(struct errand *errand);

/* Sends this message whenever the stream has been silent for as long as the client allows. */
void errand_keep_alive(struct errand *errand, const char *json);

/* A string that a guest chose, with '?' for what is not UTF-8. */
json_t *json_text(const char *text);

/* In RFC 3339's form. */
json_t *json_time(uint64_t unix_ms);

/* Appends its compact form. */
void json_print(struct buf *out, const json_t *value);
