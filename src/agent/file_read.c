/* file.read. */
#include "agent/routes.h"

#include "agent/backlog.h"
#include "agent/file.h"
#include "agent/regular.h"
#include "base/mem.h"
#include "rpc/stream.h"

#define INLINE_MAX (1 * MiB)
#define CHUNK_SIZE (64 * KiB)

struct download {
    struct rpc_call *call;
    char *path;
    int fd;
    struct hutch_file file;
    uint64_t left;   /* of the range */
    struct buf data; /* read ahead of the credit, so that finding the end takes none */
    struct rpc_stream stream;
    struct backlog_turn turn;
    ev_async wake;
};

static void finish(struct download *download, const struct error *err)
{
    struct hutch_bytes data = {download->data.data, download->data.size};

    if (err)
        rpc_fail(download->call, err);
    else
        rpc_reply(download->call, &(struct hutch_file_read_result){&download->file, data});
    rpc_stream_close(&download->stream);
    backlog_leave(&download->turn);
    ev_clear_pending(EV_DEFAULT, &download->wake);
    fd_close(&download->fd);
    buf_fini(&download->data);
    free(download->path);
    free(download);
}

/* Appends the next piece of the range to `data`, and returns its size: 0 at the end, or -1. */
static ssize_t read_more(struct download *download, struct error *err)
{
    size_t wanted = MIN(download->left, CHUNK_SIZE);
    ssize_t size =
        wanted ? regular_read(download->fd, download->path, wanted, &download->data, err) : 0;

    download->left -= (uint64_t)MAX(size, 0);
    return size;
}

static void send_stream(struct rpc_stream *stream)
{
    struct download *download = container_of(stream, struct download, stream);
    struct buf *data = &download->data;
    struct error err;

    for (;;) {
        ssize_t held = (ssize_t)data->size ?: read_more(download, &err);
        size_t size = rpc_stream_room(stream);

        if (held <= 0) {
            finish(download, held < 0 ? &err : NULL);
            return;
        }
        size = MIN(size, data->size);
        if (size == 0)
            return;
        rpc_stream_write(stream, stream->offset, data->data, size);
        buf_consume(data, size);
    }
}

static void send_inline(struct ev_loop *loop, ev_async *watcher, int events)
{
    struct download *download = container_of(watcher, struct download, wake);
    struct error err;
    ssize_t size;

    if (!backlog_take_turn(&download->turn, download->call->peer, watcher))
        return;
    do
        size = read_more(download, &err);
    while (size > 0 && download->data.size <= INLINE_MAX);
    if (size > 0)
        (void)error_set(&err, HUTCH_ERR_TOO_LARGE,
                        "over %llu bytes of %s are wanted; read it with a stream, or in ranges",
                        INLINE_MAX, download->path);
    finish(download, size ? &err : NULL);
}

static void on_cancel(struct rpc_call *call)
{
    struct download *download = call->arg;
    struct error err;

    (void)error_set(&err, HUTCH_ERR_CANCELLED, "reading %s was cancelled", download->path);
    finish(download, &err);
}

static int begin(struct download *download, const struct hutch_file_read_params *params,
                 struct error *err)
{
    struct file_target target;
    struct stat status;

    if (file_enter(&target, params->path, params->user, err) < 0)
        return -1;
    download->fd = regular_open(target.path, &status, err);
    user_leave();
    if (download->fd < 0)
        return -1;
    download->path = mem_strdup(target.path);
    download->file = file_describe(&status);
    download->left = params->length ?: UINT64_MAX;
    /* EINVAL: no file could be that long. */
    if (params->offset && lseek(download->fd, (off_t)params->offset, SEEK_SET) < 0) {
        if (errno != EINVAL)
            return error_path(err, "cannot seek in %s", target.path);
        download->left = 0;
    }
    if (params->stream &&
        rpc_stream_open(&download->stream, download->call->peer, params->stream, err) < 0)
        return -1;
    download->stream.offset = params->offset;
    return 0;
}

void agent_file_read(struct rpc_call *call, const struct hutch_file_read_params *params)
{
    struct download *download = mem_new(struct download);
    struct error err;

    *download = (struct download){.call = call, .fd = -1, .stream.on_room = send_stream};
    ev_init(&download->wake, send_inline);
    call->arg = download;
    call->on_cancel = on_cancel;
    if (begin(download, params, &err) < 0)
        finish(download, &err);
    else if (params->stream)
        send_stream(&download->stream);
    else
        send_inline(EV_DEFAULT, &download->wake, EV_CUSTOM);
}
