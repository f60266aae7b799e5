#include "agent/input.h"

#include "agent/memory.h"
#include "agent/pipe.h"
#include "agent/pty.h"

#include <fcntl.h>

/* In the queues of all inputs. */
static size_t total_queued;

static void invite_more(struct input *input)
{
    if (input->feeder)
        rpc_stream_allow(&input->feeder->stream,
                         RPC_STREAM_WINDOW - MIN(input->queue.size, RPC_STREAM_WINDOW));
    if (input->writer && input->queue.size <= RPC_STREAM_WINDOW)
        rpc_reply(take_ptr(input->writer), NULL);
}

void input_close(struct input *input)
{
    if (!input->open)
        return;
    input->open = false;
    ev_io_stop(EV_DEFAULT, &input->writable);
    close(input->writable.fd);
    total_queued -= input->queue.size;
    buf_fini(&input->queue);
    invite_more(input);
}

static void flush(struct input *input)
{
    struct buf *queue = &input->queue;
    ssize_t size = queue->size > 0 ? write(input->writable.fd, queue->data, queue->size) : 0;

    if (size > 0) {
        buf_consume(queue, (size_t)size);
        total_queued -= (size_t)size;
    }
    if ((size < 0 && errno != EAGAIN) || (queue->size == 0 && input->ending))
        input_close(input);
    else if (queue->size > 0)
        ev_io_start(EV_DEFAULT, &input->writable);
    else
        ev_io_stop(EV_DEFAULT, &input->writable);
    invite_more(input);
}

static void on_writable(struct ev_loop *loop, ev_io *watcher, int events)
{
    flush(container_of(watcher, struct input, writable));
}

static void enqueue(struct input *input, const void *data, size_t size)
{
    buf_append(&input->queue, data, size);
    total_queued += size;
    if (!ev_is_active(&input->writable))
        flush(input);
}

static void take(struct input *input, const uint8_t *data, size_t size)
{
    if (size == 0)
        return;
    input->size += size;
    input->mid_line = data[size - 1] != '\n' && data[size - 1] != '\r';
    enqueue(input, data, size);
}

void input_end(struct input *input)
{
    if (input->open && input->terminal) {
        char key = pty_eof_key(input->writable.fd);

        /* In the middle of a line, the first only ends that line. */
        enqueue(input, (char[]){key, key}, input->mid_line ? 2 : 1);
        input->mid_line = false;
    } else if (input->open) {
        input->ending = true;
        flush(input);
    }
}

static int admit(struct hutch_bytes data, struct error *err)
{
    if (data.size > 0 && total_queued > 0 && total_queued + data.size > memory.journals)
        return error_set(err, HUTCH_ERR_BUSY, "other processes have %zu bytes of input unread",
                         total_queued);
    return 0;
}

static void start(struct input *input, int fd, struct hutch_bytes data, bool keep_open)
{
    input->open = true;
    ev_io_init(&input->writable, on_writable, fd, EV_WRITE);
    take(input, data.data, data.size);
    if (!keep_open)
        input_end(input);
}

int input_open(struct input *input, struct hutch_bytes data, bool keep_open, struct error *err)
{
    int ends[2];

    if (admit(data, err) < 0 || pipe_open(ends, PIPE_WRITE, err) < 0)
        return -1;
    start(input, ends[PIPE_WRITE], data, keep_open);
    return ends[PIPE_READ];
}

int input_open_terminal(struct input *input, int master, struct hutch_bytes data, bool keep_open,
                        struct error *err)
{
    int fd;

    if (admit(data, err) < 0)
        return -1;
    fd = fcntl(master, F_DUPFD_CLOEXEC, 0);
    if (fd < 0)
        return error_sys(err, "cannot open a terminal for writing");
    input->terminal = true;
    start(input, fd, data, keep_open || data.size == 0);
    return 0;
}

static void on_data(struct rpc_stream *stream, uint64_t offset, const void *data, size_t size)
{
    struct input *input = container_of(stream, struct input_feeder, stream)->input;

    if (input && input_is_open(input))
        take(input, data, size);
    else
        rpc_stream_allow(stream, RPC_STREAM_WINDOW);
}

static void on_end(struct rpc_stream *stream)
{
    struct input *input = container_of(stream, struct input_feeder, stream)->input;

    if (input)
        input_end(input);
}

int input_feeder_open(struct input_feeder *feeder, struct rpc_peer *peer, uint32_t stream,
                      struct error *err)
{
    feeder->stream = (struct rpc_stream){.on_data = on_data, .on_end = on_end, .contiguous = true};
    return stream ? rpc_stream_open(&feeder->stream, peer, stream, err) : 0;
}

static int check_feedable(const struct input *input, struct error *err)
{
    if (input->feeder || input->writer)
        return error_set(err, HUTCH_ERR_BUSY, "another call is feeding the process's input");
    /* Each feeder brings a window of credit, so a series of them could queue without end. */
    if (input->queue.size > memory.journals)
        return error_set(err, HUTCH_ERR_BUSY, "the process has %zu bytes of input unread",
                         input->queue.size);
    return 0;
}

static void on_write_cancelled(struct rpc_call *call)
{
    struct input *input = call->arg;

    rpc_refuse(take_ptr(input->writer), HUTCH_ERR_CANCELLED, "cancelled, and the bytes stay");
}

void input_write(struct input *input, struct rpc_call *call, struct hutch_bytes data)
{
    struct error err;

    if (!input_is_open(input)) {
        rpc_refuse(call, HUTCH_ERR_INVALID_ARGUMENT, "the process's input is closed");
    } else if (check_feedable(input, &err) < 0) {
        rpc_fail(call, &err);
    } else {
        take(input, data.data, data.size);
        input->writer = call;
        call->arg = input;
        call->on_cancel = on_write_cancelled;
        invite_more(input);
    }
}

int input_feeder_attach(struct input_feeder *feeder, struct input *input, struct error *err)
{
    if (!feeder->stream.peer || !input_is_open(input))
        return 0;
    if (check_feedable(input, err) < 0)
        return -1;
    input->feeder = feeder;
    feeder->input = input;
    return 0;
}

void input_feeder_close(struct input_feeder *feeder)
{
    rpc_stream_close(&feeder->stream);
    if (feeder->input)
        take_ptr(feeder->input)->feeder = NULL;
}
