/* One HTTP request, which is made again while failures look passing. A `take` is resumed. */
#pragma once

#include "base/buf.h"
#include "base/error.h"

#include <curl/curl.h>

struct transfer {
    const char *url;
    const char *authorization, *accept, *form; /* each may be NULL */

    /* Gets each byte of a successful response once, in order. If it is NULL, `body` does. */
    int (*take)(void *arg, const void *data, size_t size, struct error *err);
    void *arg;
    struct buf body;
    uint64_t size; /* the most that it may have; with `take`, what it must have */
    uint64_t taken;

    /* Of the last try. */
    CURLcode code;
    long status;
    struct buf complaint; /* the start of a response that was no success */
};

/* `authorities` are in PEM, beside the system's. It speaks only HTTPS until allowed. */
CURL *transfer_client(const struct buf *authorities);
void transfer_allow_plain(CURL *client);

/* Succeeds if a whole response came, of any status. */
int transfer_run(CURL *client, struct transfer *transfer, struct error *err);
void transfer_fini(struct transfer *transfer);

/* A header of the last response, or NULL. */
const char *transfer_header(CURL *client, const char *name, size_t index);

static inline bool transfer_succeeded(const struct transfer *transfer)
{
    return transfer->status == 200 || transfer->status == 206;
}
