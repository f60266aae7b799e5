/*
 * A call whose stream libarchive reads or writes as a tar archive. Those reads and writes block,
 * and serve the whole connection meanwhile, so one conduit can feed another in constant memory.
 *
 * Set `hutch` and zero the rest; name the stream in a call whose callback calls conduit_answered();
 * then conduit_open(), use `archive`, and always conduit_close().
 */
#pragma once

#include "base/buf.h"
#include "base/error.h"
#include "tree/ration.h"

#include <archive.h>
#include <hutch/hutch.h>

struct conduit {
    struct hutch *hutch;
    struct archive *archive;
    struct ration ration; /* for reading its headers */

    uint32_t stream, call;
    bool uploads, failed;
    struct buf arrived, lent; /* the second is what libarchive is looking at */
    struct error err;
};

/* Each returns the stream's id. */
uint32_t conduit_upload(struct conduit *conduit);
uint32_t conduit_download(struct conduit *conduit);

void conduit_answered(struct conduit *conduit, const struct hutch_error *error);

/* `call` may be the 0 of one that failed to start. */
int conduit_open(struct conduit *conduit, uint32_t call, struct error *err);

/*
 * Waits for the call's end. If `result`, that of the caller's own work, is -1, it cancels the call
 * first, and leaves `err` alone unless the call's failure was the cause.
 */
int conduit_close(struct conduit *conduit, int result, struct error *err);
