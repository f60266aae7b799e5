/* Writing a tree as an uncompressed EROFS file system. Equal trees give equal bytes. */
#pragma once

#include "unpacker/tree.h"

#define EROFS_MAJOR_MAX 0xfff
#define EROFS_MINOR_MAX 0xfffff

/* Adds to a node's attributes, unless it has that one or Linux has no such namespace. */
int erofs_add_xattr(struct buf *xattrs, const char *name, const void *value, size_t size,
                    struct error *err);

int erofs_write(struct tree *tree, struct spool *out, struct error *err);
