/* Reads the files of a multipart/form-data body as it arrives, and keeps none of it. */
#pragma once

#include "base/buf.h"
#include "base/error.h"

#define MULTIPART_BOUNDARY_MAX 70
#define MULTIPART_HEAD_MAX (16 * KiB)

struct multipart {
    char delimiter[sizeof "\r\n--" + MULTIPART_BOUNDARY_MAX];
    bool has_begun;
    bool has_ended; /* there is no further part */
};

int multipart_init(struct multipart *multipart, const char *content_type, struct error *err);

/*
 * At the start, and at the end of a part: reads what leads up to the next part's data, and returns
 * the size of that; or 0 if more must arrive; or -1. Sets `has_ended`, or else `*filename`, which
 * the caller frees.
 */
ssize_t multipart_open(struct multipart *multipart, const struct buf *in, char **filename,
                       struct error *err);

/* How many bytes at the front are surely the part's data, and whether they are the last of it. */
size_t multipart_data(const struct multipart *multipart, const struct buf *in, bool *is_last);
