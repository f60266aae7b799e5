/* Turns a snapshot's folder into an archive, a little at a time. Every call may block. */
#pragma once

#include "archive/format.h"
#include "base/buf.h"

/* Zero it. */
struct archive_writer {
    struct buf out; /* for the owner to take */
    bool done;

    const char *folder;
    struct stored_archive_head *head;
    struct archive_key key;
    struct ZSTD_CCtx_s *zstd;
    struct evp_md_ctx_st *digest;
    enum archive_file file;
    uint64_t offset;
};

/* `folder` must outlast the writer. */
int archive_writer_begin(struct archive_writer *writer, const struct stored_snapshot_row *row,
                         const char *folder, const char *state_dir, struct error *err);

/* Reads up to ARCHIVE_EXTENT_MAX bytes more. `out` need not grow. */
int archive_writer_step(struct archive_writer *writer, struct error *err);

void archive_writer_fini(struct archive_writer *writer);
