/*
 * The daemon's side of an import. It passes an archive to an unpacker without looking inside, and
 * names the root that comes out. Until then the files have no name, so no crash leaves anything.
 */
#pragma once

#include "base/buf.h"
#include "base/op.h"
#include "image/image.h"
#include "rpc/schema.h"

/* An unpacker's descriptors. It reads the archive from the socket, and then replies there. */
enum { UNPACKER_SOCKET = 3, UNPACKER_REQUEST, UNPACKER_SPOOL, UNPACKER_ROOT, UNPACKER_END_FD };
#define UNPACKER_REPLY_MAX (128 * KiB)

struct import_settings {
    uint32_t size_mib, entries, at_once;
};

struct import {
    /* The owner zeroes it and sets these. What they point to must last until `done`. */
    const struct engine *engine;
    const char *state_dir, *tenant;
    uint64_t space; /* as for catalog_add() */
    uid_t uid;      /* which nothing else has */
    struct inner_unpack_request request;
    /* Runs when `pending` has shrunk. */
    void (*on_room)(struct import *import);
    /* Runs once, from the loop, with an image or an error. It may free the import. */
    void (*done)(struct import *import, const struct image *image, const struct error *err);

    struct buf pending, reply;
    enum { IMPORT_STARTING, IMPORT_FEEDING, IMPORT_FINISHING } state;
    bool ended;
    struct error failure;
    ev_io readable, writable;
    ev_timer silence;

    /* A worker's, unless it is feeding. */
    struct job job;
    int socket, pidfd, spool, root;
    struct image *image;
};

void import_start(struct import *import);

/* Queues more of the archive. The owner bounds `pending`. */
void import_write(struct import *import, const void *data, size_t size);
void import_end(struct import *import);

/* Makes it fail with `why`, unless it is too late. */
void import_cancel(struct import *import, const struct error *why);
