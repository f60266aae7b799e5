/*
 * Turns a stranger's archive into files, a little at a time. Its memory is bounded whatever the
 * archive says, and it holds no descriptor between calls.
 *
 * Append to `in`, and step until `starved`. When `head` appears, its signature has been checked,
 * and the reader stops for `folder` to be set. The files mean nothing until archive_reader_end()
 * succeeds.
 */
#pragma once

#include "archive/format.h"
#include "base/buf.h"

struct archive_reader {
    struct buf in;
    bool starved;
    uint8_t signer[ARCHIVE_KEY_SIZE];
    struct stored_archive_head *head;

    /* For the owner to set: */
    const char *folder; /* does not exist yet */
    bool keeps_memory;
    uint64_t reserve_bytes; /* of free space, to leave alone */

    /* `take` runs when `piece` has grown to `wanted` bytes. It is NULL at the end. */
    int (*take)(struct archive_reader *reader, struct error *err);
    struct buf piece;
    size_t wanted;
    struct ZSTD_DCtx_s *zstd;
    uint64_t into_frame; /* compressed bytes; 0 between frames */
    struct evp_md_ctx_st *digest, *image_digest;
    enum archive_file file;
    uint64_t offset;
    int fd;
};

void archive_reader_init(struct archive_reader *reader);

/* Blocks, for a few MiB of writing at most. */
int archive_reader_step(struct archive_reader *reader, struct error *err);

/* Once it is starved and there is no more: fails unless the archive was whole. */
int archive_reader_end(const struct archive_reader *reader, struct error *err);

void archive_reader_fini(struct archive_reader *reader);
