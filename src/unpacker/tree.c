#include "unpacker/tree.h"

#include "base/mem.h"
#include "base/text.h"

#include <limits.h>

#define LINKS_MAX 40
#define DEPTH_MAX 1024

struct walk {
    struct tree *tree;
    bool makes; /* the folders that are missing */
    unsigned links;
    struct error *err;
};

static struct node *node_new(struct node *parent)
{
    struct node *node = mem_new(struct node);

    node->parent = parent ?: node;
    node->depth = parent ? parent->depth + 1 : 0;
    list_init(&node->entries);
    return node;
}

void tree_init(struct tree *tree)
{
    tree->root = node_new(NULL);
    tree->root->mode = S_IFDIR | 0755;
}

int tree_charge(struct tree *tree, uint64_t size, uint64_t entries, struct error *err)
{
    if (size > tree->size_mib * MiB - tree->size)
        return error_set(err, HUTCH_ERR_TOO_LARGE, "it expands to over %u MiB (images.size)",
                         tree->size_mib);
    if (entries > tree->entries_max - tree->entries)
        return error_set(err, HUTCH_ERR_TOO_LARGE, "it has over %u entries (images.entries)",
                         tree->entries_max);
    tree->size += size;
    tree->entries += entries;
    return 0;
}

void tree_link(struct tree *tree, struct node *folder, const char *name, struct node *node)
{
    struct entry *entry = map_get(&folder->by_name, map_text(name));

    if (!entry) {
        entry = mem_zalloc(sizeof *entry + strlen(name) + 1);
        memcpy(entry->name, name, strlen(name) + 1);
        map_put(&folder->by_name, map_text(name), entry);
        list_append(&folder->entries, &entry->sibling);
    }
    entry->node = node;
    entry->layer = tree->layer;
}

struct node *tree_make(struct tree *tree, struct node *folder, const char *name, uint32_t mode,
                       struct error *err)
{
    const struct entry *old = map_get(&folder->by_name, map_text(name));
    struct node *node;

    if (folder->depth >= DEPTH_MAX) {
        (void)error_set(err, HUTCH_ERR_TOO_LARGE, "it is over %d folders deep", DEPTH_MAX);
        return NULL;
    }
    node = old && S_ISDIR(old->node->mode) && S_ISDIR(mode) ? old->node : node_new(folder);
    node->mode = mode;
    tree_link(tree, folder, name, node);
    return node;
}

static struct node *refuse(struct walk *walk, const char *why)
{
    (void)error_set(walk->err, HUTCH_ERR_INVALID_ARGUMENT, "%s", why);
    return NULL;
}

static struct node *step(struct walk *walk, struct node *folder, const char *name)
{
    struct entry *entry;

    if (!S_ISDIR(folder->mode))
        return refuse(walk, "it is below something that is not a folder");
    if (text_equal(name, ".") || text_equal(name, ".."))
        return name[1] ? folder->parent : folder;

    entry = map_get(&folder->by_name, map_text(name));
    if (!walk->makes)
        return entry ? entry->node : NULL;
    if (entry) {
        if (S_ISDIR(entry->node->mode))
            entry->layer = walk->tree->layer;
        return entry->node;
    }
    if (tree_charge(walk->tree, 0, 1, walk->err) < 0)
        return NULL;
    return tree_make(walk->tree, folder, name, S_IFDIR | 0755, walk->err);
}

static struct node *resolve(struct walk *walk, struct node *at, const char *path, bool follow)
{
    if (path[0] == '/')
        at = walk->tree->root;
    while (at && *(path += strspn(path, "/"))) {
        size_t size = strcspn(path, "/");
        char name[NAME_MAX + 1] = "";
        struct node *next;

        if (size > NAME_MAX)
            return refuse(walk, "a name is over 255 bytes long");
        next = step(walk, at, memcpy(name, path, size));
        path += size;
        if (next && S_ISLNK(next->mode) && (follow || *path)) {
            if (++walk->links > LINKS_MAX)
                return refuse(walk, "its path has a loop of links");
            next = resolve(walk, at, next->target, true);
        }
        at = next;
    }
    return at;
}

struct node *tree_find(struct tree *tree, const char *path, bool follow)
{
    struct error ignored;

    return resolve(&(struct walk){tree, .err = &ignored}, tree->root, path, follow);
}

struct node *tree_make_folder(struct tree *tree, const char *path, struct error *err)
{
    struct walk walk = {tree, .makes = true, .err = err};
    struct node *node = resolve(&walk, tree->root, path, true);

    return node ? step(&walk, node, ".") : NULL;
}

static void hide(struct tree *tree, struct node *folder, struct entry *entry)
{
    if (entry->layer == tree->layer) {
        tree_hide(tree, entry->node, NULL);
        return;
    }
    map_take(&folder->by_name, map_text(entry->name));
    list_remove(&entry->sibling);
}

void tree_hide(struct tree *tree, struct node *folder, const char *name)
{
    struct entry *named = name ? map_get(&folder->by_name, map_text(name)) : NULL;

    if (named)
        hide(tree, folder, named);
    if (name)
        return;
    list_each (entry, &folder->entries, struct entry, sibling)
        hide(tree, folder, entry);
}
