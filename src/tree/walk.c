#include "tree/walk.h"

#include "base/buf.h"
#include "base/mem.h"
#include "base/text.h"

#include <dirent.h>
#include <fcntl.h>

struct walker {
    const struct walk *walk;
    struct buf path;
    size_t top_size;
    unsigned depth;
};

int walk_open(const struct walk_entry *entry, int flags)
{
    return openat(entry->parent, entry->name,
                  flags | O_NONBLOCK | O_NOCTTY | O_CLOEXEC | (entry->follow ? 0 : O_NOFOLLOW));
}

int walk_names(int fd, const char *path,
               int (*visit)(void *arg, int folder, const char *name, struct error *err), void *arg,
               struct error *err)
{
    DIR *folder = fd < 0 ? NULL : fdopendir(fd);
    const struct dirent *entry;
    int result = 0;

    if (!folder) {
        fd_close(&fd);
        return error_path(err, "cannot list %s", path);
    }
    while (result == 0 && (errno = 0, entry = readdir(folder))) {
        if (!text_equal(entry->d_name, ".") && !text_equal(entry->d_name, ".."))
            result = visit(arg, fd, entry->d_name, err);
    }
    if (result == 0 && errno)
        result = error_path(err, "cannot list %s", path);
    closedir(folder);
    return result;
}

/* Device numbers cannot tell: a bind mount shares one, and an overlay has several. */
bool walk_is_mount_point(const struct walk_entry *entry)
{
    struct statx status;

    return statx(entry->parent, entry->name, AT_SYMLINK_NOFOLLOW, 0, &status) == 0 &&
           (status.stx_attributes & STATX_ATTR_MOUNT_ROOT);
}

static int descend(void *arg, int parent, const char *name, struct error *err);

static int visit(struct walker *walker, int parent, const char *name, struct error *err)
{
    const struct walk *walk = walker->walk;
    bool top = walker->depth == 0;
    auto_free char *path = mem_strdup(buf_text(&walker->path));
    struct walk_entry entry = {parent, name, path, path + walker->top_size, top && walk->follow};
    int enter, fd;

    if (fstatat(parent, name, &entry.status, entry.follow ? 0 : AT_SYMLINK_NOFOLLOW) < 0)
        return errno == ENOENT && !top ? 0 : error_path(err, "cannot find %s", path);
    enter = walk->visit(walk->arg, &entry, err);
    if (enter <= 0)
        return enter;
    if (!S_ISDIR(entry.status.st_mode))
        return 0;
    if (walker->depth == WALK_DEPTH_MAX)
        return error_set(err, HUTCH_ERR_TOO_LARGE, "folders are nested over %d deep in %s",
                         WALK_DEPTH_MAX, path);
    fd = walk_open(&entry, O_RDONLY | O_DIRECTORY);
    if (fd < 0 && (errno == ENOENT || errno == ENOTDIR))
        return 0;
    return walk_names(fd, path, descend, walker, err);
}

static int descend(void *arg, int parent, const char *name, struct error *err)
{
    struct walker *walker = arg;
    size_t size = walker->path.size;
    int result;

    if (size != 1 || walker->path.data[0] != '/')
        buf_append(&walker->path, "/", 1);
    else
        walker->top_size = 0;
    buf_append(&walker->path, name, strlen(name));
    walker->depth++;
    result = visit(walker, parent, name, err);
    walker->depth--;
    walker->path.size = size;
    return result;
}

int walk_tree(const struct walk *walk, const char *path, struct error *err)
{
    struct walker walker = {walk, .top_size = strlen(path)};
    int result;

    buf_append(&walker.path, path, walker.top_size);
    result = visit(&walker, AT_FDCWD, path, err);
    buf_fini(&walker.path);
    return result;
}
