/*
 * A walk finds each inode, with its owners and those of its extents that are marked as shared. A
 * sweep along the device then finds which inodes meet on each stretch. An inode with more links
 * than were seen, or a shared stretch with only one user, is held from outside as well.
 */
#include "tree/ledger.h"

#include "base/map.h"
#include "base/mem.h"
#include "tree/walk.h"

#include <fcntl.h>
#include <linux/fiemap.h>
#include <linux/fs.h>
#include <sys/ioctl.h>

#define EXTENTS_BATCH 512

struct share {
    uint32_t owners;
    uint64_t bytes;
};

struct inode {
    struct inode *next;
    uint32_t owners;
    nlink_t links_unseen;
    uint64_t unshared_bytes;
};

/* Where a shared extent begins or ends on the device. */
struct edge {
    uint64_t at;
    int step;
    const struct inode *inode;
};

struct census {
    struct ledger *ledger;
    struct map by_number;
    struct inode *inodes;
    struct buf edges;
};

static struct share *shares_of(const struct ledger *ledger, size_t *count)
{
    *count = ledger->shares.size / sizeof(struct share);
    return (void *)ledger->shares.data;
}

static void credit(struct ledger *ledger, uint32_t owners, uint64_t bytes)
{
    size_t count;
    struct share *shares = shares_of(ledger, &count);

    for (size_t i = 0; i < count; i++) {
        if (shares[i].owners == owners) {
            shares[i].bytes += bytes;
            return;
        }
    }
    buf_append(&ledger->shares, &(struct share){owners, bytes}, sizeof(struct share));
}

static void note_extent(struct census *census, struct inode *inode,
                        const struct fiemap_extent *extent)
{
    struct edge edges[] = {{extent->fe_physical, 1, inode},
                           {extent->fe_physical + extent->fe_length, -1, inode}};

    if (!(extent->fe_flags & FIEMAP_EXTENT_SHARED) || (extent->fe_flags & FIEMAP_EXTENT_UNKNOWN))
        return;
    buf_append(&census->edges, edges, sizeof edges);
    inode->unshared_bytes -= MIN(inode->unshared_bytes, extent->fe_length);
}

/* A file that has gone, or whose file system will not say, shares nothing. */
static void find_shared(struct census *census, struct inode *inode, const struct walk_entry *entry)
{
    auto_free struct fiemap *map =
        mem_zalloc(sizeof *map + EXTENTS_BATCH * sizeof map->fm_extents[0]);
    auto_close int fd = walk_open(entry, O_RDONLY);
    uint64_t at = 0;

    do {
        *map = (struct fiemap){
            .fm_start = at, .fm_length = FIEMAP_MAX_OFFSET - at, .fm_extent_count = EXTENTS_BATCH};
        if (fd < 0 || ioctl(fd, FS_IOC_FIEMAP, map) < 0)
            return;
        for (size_t i = 0; i < map->fm_mapped_extents; i++) {
            note_extent(census, inode, &map->fm_extents[i]);
            at = map->fm_extents[i].fe_logical + map->fm_extents[i].fe_length;
        }
    } while (map->fm_mapped_extents == EXTENTS_BATCH);
}

/* To close a database would drop the locks that SQLite has on it. They are all at the top. */
static bool may_open(const struct walk_entry *entry)
{
    return S_ISREG(entry->status.st_mode) && strchr(entry->below + 1, '/');
}

static int enter(void *arg, const struct walk_entry *entry, struct error *err)
{
    struct census *census = arg;
    struct ledger *ledger = census->ledger;
    const struct stat *status = &entry->status;
    struct inode *inode = map_get(&census->by_number, map_value(status->st_ino));

    if (entry->below[0] && walk_is_mount_point(entry)) {
        ledger->mount = ledger->mount ?: mem_strdup(entry->path);
        return 0;
    }
    if (!inode) {
        inode = mem_new(struct inode);
        *inode = (struct inode){census->inodes, 0, S_ISDIR(status->st_mode) ? 1 : status->st_nlink,
                                (uint64_t)status->st_blocks * S_BLKSIZE};
        census->inodes = inode;
        map_put(&census->by_number, map_value(status->st_ino), inode);
        if (ledger->reflinks && status->st_blocks > 0 && may_open(entry))
            find_shared(census, inode, entry);
    }
    inode->owners |= LEDGER_SET(ledger->owner_of ? ledger->owner_of(ledger->arg, entry->below) : 0);
    inode->links_unseen -= inode->links_unseen > 0;
    return 1;
}

static uint32_t owners_of(const struct inode *inode)
{
    return inode->owners | (inode->links_unseen ? LEDGER_SET(LEDGER_OUTSIDE) : 0);
}

static int compare_edges(const void *a, const void *b)
{
    const struct edge *left = a, *right = b;

    return (left->at > right->at) - (left->at < right->at);
}

static void sweep(struct ledger *ledger, struct edge *edges, size_t count)
{
    int users = 0, users_by_owner[LEDGER_OUTSIDE + 1] = {0};

    qsort(edges, count, sizeof *edges, compare_edges);
    for (size_t i = 0; i + 1 < count; i++) {
        uint32_t owners = 0;

        users += edges[i].step;
        for (unsigned owner = 0; owner <= LEDGER_OUTSIDE; owner++) {
            if (owners_of(edges[i].inode) & LEDGER_SET(owner))
                users_by_owner[owner] += edges[i].step;
            if (users_by_owner[owner] > 0)
                owners |= LEDGER_SET(owner);
        }
        if (users > 0)
            credit(ledger, users > 1 ? owners : owners | LEDGER_SET(LEDGER_OUTSIDE),
                   edges[i + 1].at - edges[i].at);
    }
}

int ledger_draw_up(struct ledger *ledger, const char *path, struct error *err)
{
    struct census census = {ledger};
    int result = walk_tree(&(struct walk){enter, &census, .follow = true}, path, err);

    if (census.edges.size > 0)
        sweep(ledger, (void *)census.edges.data, census.edges.size / sizeof(struct edge));
    while (census.inodes) {
        auto_free struct inode *inode = census.inodes;

        credit(ledger, owners_of(inode), inode->unshared_bytes);
        census.inodes = inode->next;
    }
    map_fini(&census.by_number);
    buf_fini(&census.edges);
    return result;
}

void ledger_fini(struct ledger *ledger)
{
    free(ledger->mount);
    buf_fini(&ledger->shares);
}

uint64_t ledger_held(const struct ledger *ledger, uint32_t owners)
{
    size_t count;
    const struct share *shares = shares_of(ledger, &count);
    uint64_t bytes = 0;

    for (size_t i = 0; i < count; i++)
        bytes += shares[i].owners & owners ? shares[i].bytes : 0;
    return bytes;
}

uint64_t ledger_exclusive(const struct ledger *ledger, uint32_t owners)
{
    return ledger_held(ledger, UINT32_MAX) - ledger_held(ledger, ~owners);
}
