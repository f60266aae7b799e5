#include "builder/context.h"

#include "base/fs.h"
#include "base/mem.h"
#include "base/text.h"
#include "builder/words.h"

#include <dirent.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <linux/openat2.h>
#include <sys/syscall.h>

#define READING (O_RDONLY | O_NONBLOCK | O_NOCTTY | O_NOFOLLOW | O_CLOEXEC)

struct search {
    const struct context *context;
    context_visit_fn *visit;
    void *arg;
    size_t top_size; /* of the path of the source that is being walked */
    struct error *err;
};

/* A folder on the way down. One that is excluded is only visited once something in it is not. */
struct level {
    struct level *above;
    struct context_entry entry;
    bool visited;
};

struct names {
    struct dirent **items;
    int count;
};

static void names_fini(struct names *names)
{
    for (int i = 0; i < names->count; i++)
        free(names->items[i]);
    free((void *)names->items);
}

static int is_child(const struct dirent *entry)
{
    return !text_equal(entry->d_name, ".") && !text_equal(entry->d_name, "..");
}

static int names_read(struct names *names, int folder, const char *path, struct error *err)
{
    names->count = scandirat(folder, ".", &names->items, is_child, alphasort);
    return names->count < 0 ? error_path(err, "cannot list .%s", path) : 0;
}

static int open_inside(const struct context *context, const char *path)
{
    struct open_how how = {O_PATH | O_CLOEXEC, .resolve = RESOLVE_IN_ROOT | RESOLVE_NO_MAGICLINKS};

    return (int)syscall(SYS_openat2, context->root, path, &how, sizeof how);
}

/* Walking. */

static int visit_level(const struct search *search, struct level *level)
{
    if (!level || level->visited)
        return 0;
    level->visited = true;
    return visit_level(search, level->above)
               ?: search->visit(search->arg, &level->entry, search->err);
}

static int walk_folder(const struct search *search, int folder, const char *path,
                       struct level *above);

static int walk_entry(const struct search *search, int folder, const char *path,
                      struct level *above)
{
    const struct ignore *ignore = &search->context->ignore;
    struct level level = {above, {path + search->top_size + 1, .fd = -1}};
    struct stat *status = &level.entry.status;
    bool excluded = ignore_excludes(ignore, path);
    const char *name = basename(path);
    auto_free char *target = NULL;
    auto_close int fd = -1;

    if (excluded && ignore_excludes_all(ignore, path))
        return 0;
    if (strlen(path) >= PATH_MAX)
        return builder_refuse(search->err, "this path is too long: .%s", path);
    if (fstatat(folder, name, status, AT_SYMLINK_NOFOLLOW) < 0)
        return error_path(search->err, "cannot find .%s", path);
    if (excluded && !S_ISDIR(status->st_mode))
        return 0;

    if (S_ISLNK(status->st_mode)) {
        level.entry.target = target = mem_zalloc(PATH_MAX);
        if (readlinkat(folder, name, target, PATH_MAX - 1) < 0)
            return error_path(search->err, "cannot read .%s", path);
    } else if (S_ISDIR(status->st_mode) || S_ISREG(status->st_mode)) {
        level.entry.fd = fd = openat(folder, name, READING);
        if (fd < 0 || fstat(fd, status) < 0)
            return error_path(search->err, "cannot read .%s", path);
    } else {
        return 0;
    }
    if (!excluded && visit_level(search, &level) < 0)
        return -1;
    return S_ISDIR(status->st_mode) ? walk_folder(search, fd, path, &level) : 0;
}

static int walk_folder(const struct search *search, int folder, const char *path,
                       struct level *above)
{
    auto_with(names_fini) struct names names = {0};

    if (names_read(&names, folder, path, search->err) < 0)
        return -1;
    for (int i = 0; i < names.count; i++) {
        auto_free char *child = mem_printf("%s/%s", path, names.items[i]->d_name);

        if (walk_entry(search, folder, child, above) < 0)
            return -1;
    }
    return 0;
}

/* Sources. */

/* Returns where links have led, from the context's top, which is itself "". */
static char *locate(const struct context *context, int fd, struct error *err)
{
    auto_free char *top = realpath(fs_path("/proc/self/fd/%d", context->root), NULL);
    auto_free char *path = realpath(fs_path("/proc/self/fd/%d", fd), NULL);

    if (top && path && text_starts(path, top))
        return mem_strdup(text_equal(path, top) ? "" : path + (top[1] ? strlen(top) : 0));
    (void)error_sys(err, "cannot tell where a source is");
    return NULL;
}

static bool is_hidden(const struct context *context, const char *path, mode_t mode)
{
    return *path && (S_ISDIR(mode) ? ignore_excludes_all : ignore_excludes)(&context->ignore, path);
}

/* Returns 1 if it is there to be copied, and 0 if it is missing or excluded. */
static int visit_source(struct search *search, const char *path)
{
    const struct context *context = search->context;
    struct context_entry entry = {basename(path), .is_source = true};
    auto_close int found = open_inside(context, *path ? path : "/"), fd = -1;
    auto_free char *real = NULL;

    if (found < 0 && (errno == ENOENT || errno == ENOTDIR))
        return 0;
    if (found < 0 || fstat(found, &entry.status) < 0)
        return error_path(search->err, "cannot find .%s", path);
    if (!(real = locate(context, found, search->err)))
        return -1;
    if (is_hidden(context, path, entry.status.st_mode) ||
        is_hidden(context, real, entry.status.st_mode))
        return 0;
    if (S_ISDIR(entry.status.st_mode)) {
        search->top_size = strlen(real);
        return walk_folder(search, found, real, NULL) ?: 1;
    }
    if (!S_ISREG(entry.status.st_mode))
        return 0;
    entry.fd = fd = open(fs_path("/proc/self/fd/%d", found), READING & ~O_NOFOLLOW);
    if (fd < 0)
        return error_path(search->err, "cannot read .%s", path);
    return search->visit(search->arg, &entry, search->err) ?: 1;
}

/* `path` is what has matched so far, and `pattern` the rest. */
static int match(struct search *search, const char *path, const char *pattern)
{
    auto_with(names_fini) struct names names = {0};
    const char *rest = *pattern ? strchrnul(pattern + 1, '/') : pattern;
    auto_free char *wanted = mem_check(strndup(pattern, (size_t)(rest - pattern)));
    auto_close int folder = -1;

    if (!*pattern)
        return visit_source(search, path) < 0 ? -1 : 0;
    folder = open_inside(search->context, *path ? path : "/");
    if (folder < 0 || is_hidden(search->context, path, S_IFDIR))
        return 0;
    if (names_read(&names, folder, path, search->err) < 0)
        return search->err->errnum == ENOTDIR ? 0 : -1;
    for (int i = 0; i < names.count; i++) {
        auto_free char *child = mem_printf("%s/%s", path, names.items[i]->d_name);

        if (fnmatch(wanted + 1, names.items[i]->d_name, 0) == 0 && match(search, child, rest) < 0)
            return -1;
    }
    return 0;
}

int context_visit(const struct context *context, const char *source, context_visit_fn *visit,
                  void *arg, struct error *err)
{
    struct search search = {context, visit, arg, .err = err};
    int found;

    if (strpbrk(source, CONTEXT_WILDCARDS))
        return match(&search, "", source);
    found = visit_source(&search, source[1] ? source : "");
    if (found == 0)
        return error_set(err, HUTCH_ERR_NOT_FOUND,
                         "the context has no file or folder %s, or .dockerignore excludes it",
                         source + 1);
    return found < 0 ? -1 : 0;
}

int context_open(struct context *context, const char *folder, const char *dockerfile,
                 struct error *err)
{
    const char *own = fs_path("%s.dockerignore", dockerfile ?: "");
    const char *common = fs_path("%s/.dockerignore", folder);
    const char *rules = dockerfile && access(own, F_OK) == 0 ? own : common;
    auto_buf struct buf text = {0};

    *context = (struct context){open(folder, O_PATH | O_DIRECTORY | O_CLOEXEC)};
    if (context->root < 0)
        return error_path(err, "cannot use %s as the context", folder);
    if (fs_read(rules, IGNORE_SIZE_MAX, &text, err) < 0)
        return err->errnum == ENOENT ? 0 : -1;
    if (ignore_parse(&context->ignore, buf_text(&text), text.size, err) < 0)
        return error_wrap(err, "%s", rules);
    return 0;
}

void context_close(struct context *context)
{
    fd_close(&context->root);
    ignore_fini(&context->ignore);
}
