/* Applying a tar archive, compressed or not, to a tree. */
#pragma once

#include "unpacker/tree.h"

struct layer {
    struct extent blob;  /* in the tree's spool */
    const char *name;    /* for messages */
    const char *diff_id; /* the digest that it has without its compression */
};

/* Applies the next layer, with its whiteouts. */
int layer_apply(struct tree *tree, const struct layer *layer, struct error *err);

/* Applies what comes from a socket. Having no digest, it must have tar's mark at its end. */
int layer_receive(struct tree *tree, int fd, struct error *err);
