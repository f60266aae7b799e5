#include "agent/input.h"

#include "agent/memory.h"
#include "agent/pipe.h"

/* In the queues of all inputs. */
static size_t total_queued;

static void invite_more(struct input *input)
{
    if (input->feeder)
        rpc_stream_allow(&input->feeder->stream,
                         RPC_STREAM_WINDOW - MIN(input->queue.size, RPC_STREAM_WINDOW));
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

int input_open(struct input *input, struct hutch_bytes data, bool keep_open, struct error *err)
{
    int ends[2];

    if (total_queued > 0 && total_queued + data.size > memory.journals)
        return error_set(err, HUTCH_ERR_BUSY, "other processes have %zu bytes of input unread",
                         total_queued);
    if (pipe_open(ends, PIPE_WRITE, err) < 0)
        return -1;
    *input = (struct input){.open = true, .ending = !keep_open};
    ev_io_init(&input->writable, on_writable, ends[PIPE_WRITE], EV_WRITE);
    enqueue(input, data.data, data.size);
    return ends[PIPE_READ];
}

static void on_data(struct rpc_stream *stream, uint64_t offset, const void *data, size_t size)
{
    struct input *input = container_of(stream, struct input_feeder, stream)->input;

    if (input && input->open)
        enqueue(input, data, size);
    else
        rpc_stream_allow(stream, RPC_STREAM_WINDOW);
}

static void on_end(struct rpc_stream *stream)
{
    struct input *input = container_of(stream, struct input_feeder, stream)->input;

    if (input && input->open) {
        input->ending = true;
        flush(input);
    }
}

int input_feeder_open(struct input_feeder *feeder, struct rpc_peer *peer, uint32_t stream,
                      struct error *err)
{
    feeder->stream = (struct rpc_stream){.on_data = on_data, .on_end = on_end, .contiguous = true};
    return stream ? rpc_stream_open(&feeder->stream, peer, stream, err) : 0;
}

int input_feeder_attach(struct input_feeder *feeder, struct input *input, struct error *err)
{
    if (!feeder->stream.peer || !input->open || input->ending)
        return 0;
    if (input->feeder)
        return error_set(err, HUTCH_ERR_BUSY, "another call is feeding the process's input");
    /* Each feeder brings a window of credit, so a series of them could queue without end. */
    if (input->queue.size > memory.journals)
        return error_set(err, HUTCH_ERR_BUSY, "the process has %zu bytes of input unread",
                         input->queue.size);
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
