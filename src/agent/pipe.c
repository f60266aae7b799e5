#include "agent/pipe.h"

#include "base/mem.h"

#include <ev.h>
#include <fcntl.h>
#include <stdbool.h>
#include <sys/stat.h>

int pipe_open(int ends[2], enum pipe_end ours, struct error *err)
{
    ends[PIPE_READ] = ends[PIPE_WRITE] = -1;
    if (pipe2(ends, O_CLOEXEC) == 0 && fcntl(ends[ours], F_SETFL, O_NONBLOCK) == 0 &&
        fchmod(ends[ours], 0666) == 0)
        return 0;
    fd_close(&ends[PIPE_READ]);
    fd_close(&ends[PIPE_WRITE]);
    return error_sys(err, "cannot make a pipe");
}

/* Returns whether more may come. */
static bool discard(int fd)
{
    static char nowhere[64 * KiB];
    ssize_t size = read(fd, nowhere, sizeof nowhere);

    return size > 0 || (size < 0 && errno == EAGAIN);
}

static void on_readable(struct ev_loop *loop, ev_io *watcher, int events)
{
    if (discard(watcher->fd))
        return;
    ev_io_stop(loop, watcher);
    close(watcher->fd);
    free(watcher);
}

void pipe_drain(int fd)
{
    ev_io *watcher;

    if (!discard(fd)) {
        close(fd);
        return;
    }
    watcher = mem_new(ev_io);
    ev_io_init(watcher, on_readable, fd, EV_READ);
    ev_io_start(EV_DEFAULT, watcher);
}
