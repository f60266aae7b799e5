/* What the files of libhutch share. Only names that start with hutch_ leave the library. */
#pragma once

#include "rpc/peer.h"

#include <hutch/hutch.h>

#define RECEIVE_MAX (64 * KiB)

struct hutch {
    struct rpc_peer peer;
    int fd;
    bool in_callback;
    struct error lost; /* why the peer closed */

    struct error failure;
    struct hutch_error last_error; /* `failure`, as the user sees it */

    struct list unclaimed;  /* streams that no call has named yet */
    struct buf descriptors; /* ints, that have come ahead of their replies */
    uint8_t received[RECEIVE_MAX];
};

/* A typed callback with its type erased, and the generated function that knows the type. */
struct callback {
    void (*deliver)(const struct callback *callback, const struct hutch_error *error,
                    const void *result);
    void (*done)(void);
    void *arg;
};

/* connection.c */

/* The result points into `err`. */
struct hutch_error client_public_error(const struct error *err);

/* Makes `err` the handle's last error, and returns -1. */
int client_fail(struct hutch *hutch, const struct error *err);

int client_check_connected(const struct hutch *hutch, struct error *err);
int client_check_outside_callback(const struct hutch *hutch, struct error *err);

/* The oldest descriptor that has arrived, or -1. */
int client_take_descriptor(struct hutch *hutch);

/* Blocks until something has been sent or received, or a signal is handled. */
void client_advance(struct hutch *hutch);

/* call.c: what the generated stubs are made of. */

/* `callback` may be NULL. */
uint32_t call_start(struct hutch *hutch, const struct rpc_method *method, const void *params,
                    const struct callback *callback);

/* `result` may be NULL. */
int call_wait(struct hutch *hutch, const struct rpc_method *method, const void *params,
              const void **result);

/* streams.c */

/* Moves the streams that `params` names to `claimed`: all that it can, even if it fails. */
int streams_claim(struct hutch *hutch, const struct rpc_type *type, const void *params,
                  struct list *claimed, struct error *err);
void streams_free(struct list *streams);
