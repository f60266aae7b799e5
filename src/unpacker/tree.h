/*
 * A file system in memory. Paths and links are resolved here and never by the kernel, so there is
 * no outside for them to lead to: the parent of the root is the root.
 *
 * Nothing is ever freed, since the process makes one image. The budget bounds that.
 */
#pragma once

#include "base/buf.h"
#include "base/list.h"
#include "base/map.h"
#include "unpacker/spool.h"

#include <sys/stat.h>

struct node {
    uint32_t mode, uid, gid;
    struct timespec modified;
    struct buf xattrs; /* as EROFS has them */

    struct extent contents; /* a file's */
    char *target;           /* a link's */
    uint32_t major, minor;  /* a device's */

    /* A folder's. */
    struct node *parent;
    unsigned depth;
    struct list entries;
    struct map by_name;

    struct placement *placement; /* for erofs.c */
};

struct entry {
    struct node *node;
    unsigned layer; /* the last that made it, or made something below it */
    struct list sibling;
    char name[];
};

struct tree {
    struct node *root;
    struct spool *spool;
    unsigned layer; /* the one being applied */

    /* The budget, and what is spent of it. */
    uint32_t size_mib, entries_max;
    uint64_t size, entries;
};

/* Makes the root. The caller has set `spool` and the budget. */
void tree_init(struct tree *tree);

/* Spends from the budget. */
int tree_charge(struct tree *tree, uint64_t size, uint64_t entries, struct error *err);

/* What a path leads to, or NULL. `follow` is for a link at its very end. */
struct node *tree_find(struct tree *tree, const char *path, bool follow);

/* The folder that a path leads to, which is made if need be. Returns NULL on failure. */
struct node *tree_make_folder(struct tree *tree, const char *path, struct error *err);

/* Gives `node` a name, in place of what had it. */
void tree_link(struct tree *tree, struct node *folder, const char *name, struct node *node);

/* A node without contents or attributes, under that name. A folder there keeps its entries. */
struct node *tree_make(struct tree *tree, struct node *folder, const char *name, uint32_t mode,
                       struct error *err);

/* Removes what earlier layers put under that name, or under any if it is NULL. */
void tree_hide(struct tree *tree, struct node *folder, const char *name);
