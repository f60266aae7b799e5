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

static void send_stream(struct rpc_stream *stream)
{
    struct download *download = container_of(stream, struct download, stream);
    struct buf *data = &download->data;
    struct error err;

    for (;;) {
        ssize_t held = (ssize_t)data->size
                           ?: regular_read(download->fd, download->path, CHUNK_SIZE, data, &err);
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

    if (!backlog_take_turn(&download->turn, download->call->peer, watcher))
        return;
    if (regular_read_all(download->fd, download->path, INLINE_MAX, &download->data, &err) == 0) {
        finish(download, NULL);
        return;
    }
    if (err.code == HUTCH_ERR_TOO_LARGE)
        (void)error_set(&err, err.code, "%s; read it with a stream", err.message);
    finish(download, &err);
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
    if (!params->stream)
        return 0;
    return rpc_stream_open(&download->stream, download->call->peer, params->stream, err);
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
