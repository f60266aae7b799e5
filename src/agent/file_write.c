/*
 * file.write. The bytes go to a file without a name, in the nearest folder that exists. Only when
 * they are all there does it get its missing folders and its name, so giving up is just a close().
 * An append goes straight to the file.
 */
#include "agent/routes.h"

#include "agent/file.h"
#include "agent/regular.h"
#include "base/fs.h"
#include "base/mem.h"
#include "base/random.h"
#include "rpc/stream.h"

#include <fcntl.h>
#include <stdio.h>

#define DEFAULT_MODE 0644
#define LINKS_MAX 40

struct upload {
    struct rpc_call *call;
    struct file_target target;
    int existing; /* the length of the part of the path that was a folder at the start */
    int fd;
    mode_t mode;
    uint64_t modified_ms;
    bool appends, sets_mode;
    struct rpc_stream stream;
};

/* Where the last slash before `length` is. An absolute path always has one. */
static int parent_length(const char *path, size_t length)
{
    return (int)((const char *)memrchr(path, '/', length) - path);
}

static int cannot_write(const struct upload *upload, struct error *err)
{
    return error_path(err, "cannot write %s", upload->target.path);
}

/* Makes the path name what its last component leads to, which need not exist. */
static int follow_links(struct upload *upload, struct error *err)
{
    char *path = upload->target.path;

    for (int i = 0; i < LINKS_MAX; i++) {
        char next[PATH_MAX];
        ssize_t size = readlink(path, next, sizeof next);
        ssize_t kept;

        if (size <= 0)
            return 0;
        kept = next[0] == '/' ? 0 : parent_length(path, strlen(path)) + 1;
        if (kept + size >= PATH_MAX) {
            errno = ENAMETOOLONG;
            return cannot_write(upload, err);
        }
        memcpy(path + kept, next, (size_t)size);
        path[kept + size] = '\0';
    }
    errno = ELOOP;
    return cannot_write(upload, err);
}

/* Checks that the user may replace what is there, and takes its mode. */
static int inspect_old(struct upload *upload, struct error *err)
{
    const char *path = upload->target.path, *name = strrchr(path, '/') + 1;
    struct stat old;

    if (!strcmp(name, "") || !strcmp(name, ".") || !strcmp(name, ".."))
        return error_set(err, HUTCH_ERR_INVALID_ARGUMENT, "%s names a folder, not a file", path);
    if (stat(path, &old) < 0)
        return errno == ENOENT ? 0 : cannot_write(upload, err);
    if (regular_require(path, &old, err) < 0)
        return -1;
    if (faccessat(AT_FDCWD, path, W_OK, AT_EACCESS) < 0)
        return cannot_write(upload, err);
    /* The new file is the acting user's, and must not run as that user on another's say-so. */
    upload->mode = old.st_mode & (old.st_uid == upload->target.user.uid ? ALLPERMS : ACCESSPERMS);
    return 0;
}

static int open_draft(struct upload *upload, struct error *err)
{
    const char *path = upload->target.path;

    upload->existing = (int)strlen(path);
    do {
        upload->existing = parent_length(path, (size_t)upload->existing);
        upload->fd =
            open(fs_path("%.*s/", upload->existing, path), O_TMPFILE | O_WRONLY | O_CLOEXEC, 0600);
    } while (upload->fd < 0 && errno == ENOENT && upload->existing > 0);

    if (upload->fd < 0 && errno == EOPNOTSUPP)
        return error_set(err, HUTCH_ERR_INVALID_ARGUMENT,
                         "cannot write %s: its file system cannot replace files; use a command",
                         path);
    return upload->fd < 0 ? cannot_write(upload, err) : 0;
}

static int open_end(struct upload *upload, struct error *err)
{
    const char *path = upload->target.path;
    struct stat status;

    if (file_make_folders(fs_path("%.*s/", parent_length(path, strlen(path)), path), err) < 0)
        return -1;
    upload->fd = open(path, O_WRONLY | O_APPEND | O_CREAT | O_NONBLOCK | O_NOCTTY | O_CLOEXEC,
                      upload->mode & ACCESSPERMS);
    if (upload->fd < 0 || fstat(upload->fd, &status) < 0)
        return cannot_write(upload, err);
    return regular_require(path, &status, err);
}

static int append(struct upload *upload, const void *data, size_t size, struct error *err)
{
    if (fs_write_all(upload->fd, data, size, err) == 0)
        return 0;
    errno = err->errnum;
    return cannot_write(upload, err);
}

/* A link cannot replace a file, so the draft gets a passing name and is then renamed. */
static int name_draft(struct upload *upload, struct error *err)
{
    const char *path = upload->target.path;
    char passing[PATH_MAX], id[ID_SIZE];

    random_id(id);
    fs_format_path(passing, "%.*s/" FILE_DRAFT_PREFIX "%s", parent_length(path, strlen(path)), path,
                   id);
    if (linkat(AT_FDCWD, fs_path("/proc/self/fd/%d", upload->fd), AT_FDCWD, passing,
               AT_SYMLINK_FOLLOW) < 0)
        return cannot_write(upload, err);
    if (rename(passing, path) == 0)
        return 0;
    cannot_write(upload, err);
    unlink(passing);
    return -1;
}

static int set_attributes(struct upload *upload, struct stat *status, struct error *err)
{
    const struct timespec times[] = {
        {.tv_nsec = UTIME_OMIT},
        {(time_t)(upload->modified_ms / 1000), (long)(upload->modified_ms % 1000) * 1000000},
    };

    if ((upload->sets_mode && fchmod(upload->fd, upload->mode) < 0) ||
        (upload->modified_ms && futimens(upload->fd, times) < 0) || fstat(upload->fd, status) < 0)
        return cannot_write(upload, err);
    return 0;
}

static int publish(struct upload *upload, struct stat *status, struct error *err)
{
    char *path = upload->target.path;
    int made = 0, first_made = INT_MAX;
    bool failed = false;

    for (char *slash = path + upload->existing; !failed && (slash = strchr(slash + 1, '/'));) {
        int length = (int)(slash - path);

        if (mkdir(fs_path("%.*s", length, path), 0755) == 0) {
            first_made = MIN(first_made, length);
            made = length;
        } else {
            failed = errno != EEXIST;
        }
    }
    if (failed)
        cannot_write(upload, err);
    else if (set_attributes(upload, status, err) == 0 && name_draft(upload, err) == 0)
        return 0;

    for (; made >= first_made; made = parent_length(path, (size_t)made))
        rmdir(fs_path("%.*s", made, path));
    return -1;
}

static void upload_free(struct upload *upload)
{
    rpc_stream_close(&upload->stream);
    fd_close(&upload->fd);
    free(upload);
}

static void fail(struct upload *upload, const struct error *err)
{
    rpc_fail(upload->call, err);
    upload_free(upload);
}

static void commit(struct rpc_stream *stream)
{
    struct upload *upload = container_of(stream, struct upload, stream);
    struct hutch_file file;
    struct stat status;
    struct error err;
    bool failed = user_enter(&upload->target.user, &err) < 0 ||
                  (upload->appends ? set_attributes : publish)(upload, &status, &err) < 0;

    user_leave();
    if (failed) {
        fail(upload, &err);
        return;
    }
    file = file_describe(&status);
    rpc_reply(upload->call, &file);
    upload_free(upload);
}

static void on_data(struct rpc_stream *stream, uint64_t offset, const void *data, size_t size)
{
    struct upload *upload = container_of(stream, struct upload, stream);
    struct error err;

    if (append(upload, data, size, &err) < 0)
        fail(upload, &err);
    else
        rpc_stream_allow(stream, RPC_STREAM_WINDOW);
}

static void on_cancel(struct rpc_call *call)
{
    struct upload *upload = call->arg;

    rpc_refuse(call, HUTCH_ERR_CANCELLED, "writing %s was cancelled", upload->target.path);
    upload_free(upload);
}

static int begin(struct upload *upload, const struct hutch_file_write_params *params,
                 struct error *err)
{
    bool failed;

    if (file_enter(&upload->target, params->path, params->user, err) < 0)
        return -1;
    failed = follow_links(upload, err) < 0 || inspect_old(upload, err) < 0;
    if (params->mode)
        upload->mode = params->mode & ALLPERMS;
    failed = failed || (upload->appends ? open_end : open_draft)(upload, err) < 0;
    user_leave();
    if (failed || append(upload, params->data.data, params->data.size, err) < 0)
        return -1;
    if (!params->stream)
        return 0;
    return rpc_stream_open(&upload->stream, upload->call->peer, params->stream, err);
}

void agent_file_write(struct rpc_call *call, const struct hutch_file_write_params *params)
{
    struct upload *upload = mem_new(struct upload);
    struct error err;

    upload->call = call;
    upload->fd = -1;
    upload->mode = DEFAULT_MODE;
    upload->modified_ms = params->modified_ms;
    upload->appends = params->append;
    upload->sets_mode = params->mode || !params->append;
    upload->stream = (struct rpc_stream){.on_data = on_data, .on_end = commit, .contiguous = true};
    call->arg = upload;
    call->on_cancel = on_cancel;
    if (begin(upload, params, &err) < 0)
        fail(upload, &err);
    else if (!params->stream)
        commit(&upload->stream);
}
