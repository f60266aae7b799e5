/*
 * An archive is these bytes, compressed with zstd. It has no names, so none can lead anywhere.
 *
 *     preamble, head, signature, the extents of each file in turn, signature
 *
 * Each signature covers the SHA-256 of all from the start, or from the start of the signature
 * before. So the head can be believed before a file is made, and belongs to no other body.
 */
#pragma once

#include "archive/key.h"
#include "rpc/schema.h"

#define ARCHIVE_MAGIC "hutch archive 1\n"
#define ARCHIVE_HEAD_MAX (2 * MiB)
#define ARCHIVE_BLOCK (4 * KiB) /* an extent starts at a multiple of this */
#define ARCHIVE_EXTENT_MAX MiB

/* Numbers are little-endian. */
struct archive_preamble {
    char magic[sizeof ARCHIVE_MAGIC - 1];
    uint8_t key[ARCHIVE_KEY_SIZE];
    uint32_t head_size;
};

/* Its bytes follow. One of no size ends a file. Zeros may be left out, but not of the image. */
struct archive_extent {
    uint64_t offset, size;
};

enum archive_file { ARCHIVE_IMAGE, ARCHIVE_DISK, ARCHIVE_MEMORY, ARCHIVE_STATE };

static inline unsigned archive_file_count(const struct stored_archive_head *head)
{
    return 1 + (head->memory ? ARCHIVE_STATE : ARCHIVE_DISK);
}

/* In a snapshot's folder. */
static inline const char *archive_file_name(enum archive_file file)
{
    return (const char *[]){"image", "disk", "memory", "state"}[file];
}

static inline uint64_t archive_file_size(const struct stored_archive_head *head,
                                         enum archive_file file)
{
    if (file <= ARCHIVE_DISK)
        return file == ARCHIVE_IMAGE ? head->image_size : head->disk_size;
    return file == ARCHIVE_MEMORY ? head->memory->size : head->memory->state_size;
}
