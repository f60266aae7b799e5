/*
 * A template is the snapshot of a guest that has just booted, and run its image's start command if
 * there is one. There is one for each image, size and certificate authority, from which all their
 * sandboxes are restored.
 *
 * Templates are a cache. Each is named by a digest of everything that it depends on, is checked
 * against its checksums before a daemon first uses it, and is rebuilt if it is missing or damaged.
 * Beyond a number that the operator sets, those that were used longest ago are removed. So are
 * all that are not in use, if the disk runs low or somebody prunes.
 */
#pragma once

#include "base/map.h"
#include "image/image.h"
#include "vmm/vmm.h"

struct templates {
    struct host *host;
    char *folder;
    char prefix[9]; /* of every key that this kernel, agent, VMM and CPU can restore */
    struct map by_key;
    struct list by_use; /* the most recent last */
};

/* A hold on a template, which keeps it from being removed. A zeroed one holds nothing. */
struct template_use {
    const struct authority *authority; /* the one that its guest trusts */

    /* Once the step has ended: */
    const char *folder;            /* the snapshot, if it succeeded */
    bool booted;                   /* it had to be built */
    const struct hutch_logs *logs; /* those of the guest that failed to build it */

    struct template_entry *entry;
    struct op *waiter;
    struct list node;
};

/* The templates that nobody has a hold on, the least recently used first, lent to a worker. */
struct template_offer {
    struct offered_template {
        char *folder;
        bool pinned; /* machines run from its memory, so that its removal would free little */
        bool removed;
        struct template_entry *entry; /* if it is withheld */
    } * items;
    size_t count;
    bool failed;
};

void templates_init(struct templates *templates, struct host *host);

/* Finds those on disk, and removes the ones that are of no more use. Blocks. */
int templates_load(struct templates *templates, struct error *err);

bool templates_idle(const struct templates *templates);
void templates_fini(struct templates *templates);

/* Ends the op's step when the template is ready, or could not be built. */
void template_acquire(struct templates *templates, struct template_use *use,
                      const struct image *image, struct vmm_size size, struct op *op);

/*
 * Lets go, or stops waiting; a build that nobody waits for is given up. After a `failure`, the
 * template is checked again before its next use. Harmless at any time.
 */
void template_release(struct template_use *use, const struct error *failure);

/* If they are withheld, whoever wants one waits until the offer ends. Only then may they go. */
void template_offer_begin(struct template_offer *offer, struct templates *templates, bool withhold);

/* Finds which are pinned. Blocks. */
void template_offer_sift(struct template_offer *offer);

/* Removes one that is not. Returns false if none is left, or with `failed` set. Blocks. */
bool template_offer_remove_next(struct template_offer *offer, struct error *err);

/* Harmless for a zeroed one. */
void template_offer_end(struct template_offer *offer);
