#include "image/publish.h"

#include "base/mem.h"

#include <fcntl.h>
#include <libgen.h>
#include <stdio.h>
#include <sys/file.h>

int publish_flush(const char *path, struct error *err)
{
    auto_close int fd = open(path, O_RDONLY | O_CLOEXEC);

    if (fd < 0 || fsync(fd) < 0)
        return error_sys(err, "cannot write %s", path);
    return 0;
}

int publish(const char *draft, const char *path, struct error *err)
{
    auto_free char *copy = mem_strdup(path);
    int result;

    if (publish_flush(draft, err) < 0)
        return -1;
    result = rename(draft, path);
    if (result < 0 && (errno == ENOTEMPTY || errno == EEXIST))
        result = renameat2(AT_FDCWD, draft, AT_FDCWD, path, RENAME_EXCHANGE);
    if (result < 0)
        return error_sys(err, "cannot put %s in place", path);
    return publish_flush(dirname(copy), err);
}

int publish_link(const char *draft, const char *path, struct error *err)
{
    auto_free char *copy = mem_strdup(path);

    if (publish_flush(draft, err) < 0)
        return -1;
    if (linkat(AT_FDCWD, draft, AT_FDCWD, path, AT_SYMLINK_FOLLOW) < 0 && errno != EEXIST)
        return error_sys(err, "cannot put %s in place", path);
    return publish_flush(dirname(copy), err);
}

int publish_lock(const char *path, void (*on_wait)(void), struct error *err)
{
    auto_close int fd = open(path, O_RDWR | O_CREAT | O_NOFOLLOW | O_CLOEXEC, 0600);

    if (fd < 0)
        return error_sys(err, "cannot open %s", path);
    if (flock(fd, LOCK_EX | LOCK_NB) < 0 && on_wait)
        on_wait();
    while (flock(fd, LOCK_EX) < 0) {
        if (errno != EINTR)
            return error_sys(err, "cannot lock %s", path);
    }
    return take_fd(&fd);
}
