#include "vmm/tail.h"

#include "base/text.h"

#include <fcntl.h>
#include <stdio.h>
#include <sys/ioctl.h>
#include <sys/stat.h>

#define PIPE_SIZE (64 * KiB)
/* A serial port writes a byte at a time. Resting between reads makes a flood cheap. */
#define REST_S 0.02

void tail_drain(struct tail *tail)
{
    int waiting = 0;

    if (tail->fd < 0 || ioctl(tail->fd, FIONREAD, &waiting) < 0 || waiting <= 0)
        return;
    buf_read(&tail->text, tail->fd, MIN((size_t)waiting, PIPE_SIZE));
    tail->dropped += buf_keep_last(&tail->text, tail->limit);
}

static void on_readable(struct ev_loop *loop, ev_io *watcher, int events)
{
    struct tail *tail = container_of(watcher, struct tail, readable);

    tail_drain(tail);
    ev_io_stop(loop, watcher);
    ev_timer_set(&tail->rest, REST_S, 0);
    ev_timer_start(loop, &tail->rest);
}

static void on_rested(struct ev_loop *loop, ev_timer *watcher, int events)
{
    ev_io_start(loop, &container_of(watcher, struct tail, rest)->readable);
}

void tail_init(struct tail *tail, size_t limit)
{
    *tail = (struct tail){.limit = limit, .fd = -1};
    ev_init(&tail->readable, on_readable);
    ev_init(&tail->rest, on_rested);
}

void tail_fini(struct tail *tail)
{
    fd_close(&tail->fd);
    buf_fini(&tail->text);
}

int tail_open(struct tail *tail, const char *path, uid_t owner, struct error *err)
{
    if (mkfifo(path, 0200) < 0 && errno != EEXIST)
        return error_sys(err, "cannot make the pipe %s", path);
    tail->fd = open(path, O_RDWR | O_NONBLOCK | O_NOFOLLOW | O_CLOEXEC);
    if (tail->fd < 0 || fchown(tail->fd, owner, owner) < 0)
        return error_sys(err, "cannot open the pipe %s", path);
    return 0;
}

void tail_start(struct tail *tail, struct ev_loop *loop)
{
    ev_io_set(&tail->readable, tail->fd, EV_READ);
    ev_io_start(loop, &tail->readable);
}

void tail_stop(struct tail *tail, struct ev_loop *loop)
{
    ev_io_stop(loop, &tail->readable);
    ev_timer_stop(loop, &tail->rest);
    tail_drain(tail);
    fd_close(&tail->fd);
}

bool tail_find(const struct tail *tail, const char *marker, char *line, size_t size)
{
    const char *text = (const char *)tail->text.data;

    for (size_t end = tail->text.size, start; end > 0; end = start ? start - 1 : 0) {
        const char *newline = memrchr(text, '\n', end);
        const char *found;

        start = newline ? (size_t)(newline - text) + 1 : 0;
        found = end > start ? memmem(text + start, end - start, marker, strlen(marker)) : NULL;
        if (found) {
            snprintf(line, size, "%.*s", (int)(text + end - found), found);
            line[strcspn(line, "\r")] = '\0';
            text_repair(line);
            return true;
        }
    }
    return false;
}
