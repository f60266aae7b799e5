#include "agent/errand.h"

#include "agent/backlog.h"
#include "agent/cgroup.h"
#include "agent/pipe.h"
#include "base/fs.h"
#include "base/mem.h"
#include "rpc/encode.h"
#include "rpc/stream.h"

#include <fcntl.h>
#include <signal.h>
#include <sys/mman.h>

#define CHUNK_SIZE (64 * KiB)
#define STREAM_FD (STDERR_FILENO + 1)

/* Memory that the child shares with the agent. */
struct report {
    enum { REPORT_NONE, REPORT_DONE, REPORT_FAILED } state;
    struct error err;
    max_align_t result[];
};

struct errand {
    struct rpc_call *call;
    struct report *report;
    size_t report_size;
    struct cgroup *cgroup;
    ev_child child; /* active until it has gone */
    bool cancelled;

    struct rpc_stream stream;
    int pipe; /* -1 once all has passed through it */
    ev_io ready;
    struct buf data; /* between the two */

    struct backlog_turn turn;
    ev_async wake;
};

static unsigned errand_count;

int errand_flush(const struct errand_job *job, struct buf *out, struct error *err)
{
    int result = fs_write_all(job->stream, out->data, out->size, err);

    buf_consume(out, out->size);
    return result;
}

int errand_put(const struct errand_job *job, struct buf *out, const struct rpc_type *type,
               const void *value, struct error *err)
{
    rpc_encode(out, type, value);
    return out->size < CHUNK_SIZE / 2 ? 0 : errand_flush(job, out, err);
}

static void close_pipe(struct errand *errand)
{
    ev_io_stop(EV_DEFAULT, &errand->ready);
    fd_close(&errand->pipe);
    buf_fini(&errand->data);
}

static void finish(struct errand *errand, const struct error *err)
{
    if (err)
        rpc_fail(errand->call, err);
    else
        rpc_reply(errand->call, errand->report->result);
    rpc_stream_close(&errand->stream);
    close_pipe(errand);
    backlog_leave(&errand->turn);
    ev_clear_pending(EV_DEFAULT, &errand->wake);
    if (errand->cgroup)
        cgroup_release(errand->cgroup);
    if (errand->report != MAP_FAILED)
        munmap(errand->report, errand->report_size);
    free(errand);
    errand_count--;
}

/* Answers once the child has gone, and its output too. */
static void on_wake(struct ev_loop *loop, ev_async *watcher, int events)
{
    struct errand *errand = container_of(watcher, struct errand, wake);
    const struct report *report = errand->report;
    const struct rpc_call *call = errand->call;
    struct error err;

    if (ev_is_active(&errand->child) || errand->pipe >= 0)
        return;
    if (errand->cancelled && (errand->stream.on_room || report->state != REPORT_DONE))
        (void)error_set(&err, HUTCH_ERR_CANCELLED, "%s was cancelled", call->method->name);
    else if (report->state == REPORT_NONE)
        (void)error_set(&err, HUTCH_ERR_BUSY, "%s was killed%s", call->method->name,
                        cgroup_saw_oom_kill(errand->cgroup) ? ": the guest is out of memory" : "");
    else if (report->state == REPORT_FAILED)
        err = report->err;
    else {
        if (!call->peer || backlog_take_turn(&errand->turn, call->peer, watcher))
            finish(errand, NULL);
        return;
    }
    finish(errand, &err);
}

static void end_stream(struct errand *errand)
{
    rpc_stream_close(&errand->stream);
    close_pipe(errand);
    ev_feed_event(EV_DEFAULT, &errand->wake, EV_CUSTOM);
}

/* It reads ahead of the credit, so that finding the end takes none. */
static void send_output(struct rpc_stream *stream)
{
    struct errand *errand = container_of(stream, struct errand, stream);
    struct buf *data = &errand->data;

    for (size_t room; data->size > 0 && (room = rpc_stream_room(stream)) > 0;) {
        size_t size = MIN(room, data->size);

        rpc_stream_write(stream, stream->offset, data->data, size);
        buf_consume(data, size);
    }
    (data->size > 0 ? ev_io_stop : ev_io_start)(EV_DEFAULT, &errand->ready);
}

static void on_readable(struct ev_loop *loop, ev_io *watcher, int events)
{
    struct errand *errand = container_of(watcher, struct errand, ready);
    ssize_t size = buf_read(&errand->data, errand->pipe, CHUNK_SIZE);

    if (size > 0)
        send_output(&errand->stream);
    else if (size == 0 || errno != EAGAIN)
        end_stream(errand);
}

static void on_writable(struct ev_loop *loop, ev_io *watcher, int events)
{
    struct errand *errand = container_of(watcher, struct errand, ready);
    struct buf *data = &errand->data;
    bool broken = data->size > 0 && buf_write(data, errand->pipe) < 0 && errno != EAGAIN;

    if (broken || (data->size == 0 && errand->stream.ended)) {
        end_stream(errand);
        return;
    }
    (data->size > 0 ? ev_io_start : ev_io_stop)(loop, watcher);
    rpc_stream_allow(&errand->stream, RPC_STREAM_WINDOW - data->size);
}

static void on_end(struct rpc_stream *stream)
{
    ev_feed_event(EV_DEFAULT, &container_of(stream, struct errand, stream)->ready, EV_WRITE);
}

static void on_data(struct rpc_stream *stream, uint64_t offset, const void *data, size_t size)
{
    buf_append(&container_of(stream, struct errand, stream)->data, data, size);
    on_end(stream);
}

static void on_child(struct ev_loop *loop, ev_child *watcher, int events)
{
    struct errand *errand = container_of(watcher, struct errand, child);

    ev_child_stop(loop, watcher);
    if (!errand->stream.on_room)
        end_stream(errand);
    ev_feed_event(loop, &errand->wake, EV_CUSTOM);
}

static void on_cancel(struct rpc_call *call)
{
    struct errand *errand = call->arg;

    /* While its watcher is pending it has been reaped, and its number is free. */
    if (ev_is_active(&errand->child) && !ev_is_pending(&errand->child))
        kill(errand->child.pid, SIGKILL);
    errand->cancelled = true;
    backlog_leave(&errand->turn);
    end_stream(errand);
}

/* The agent's descriptors must go first, or a command would never see the end of its input. */
static int run_child(const struct errand *errand, const struct errand_spec *spec, int stream,
                     struct error *err)
{
    struct file_target target;

    if (cgroup_join(errand->cgroup) < 0 || (stream >= 0 && dup2(stream, STREAM_FD) < 0) ||
        close_range(STREAM_FD + (stream >= 0), ~0U, 0) < 0)
        return error_sys(err, "cannot start a process");
    if (file_enter(&target, spec->path, spec->user, err) < 0)
        return -1;
    return spec->run(
        &(struct errand_job){spec->params, target.path, STREAM_FD, errand->report->result}, err);
}

/* Returns the child's end of the pipe, or -1. */
static int open_stream(struct errand *errand, const struct errand_spec *spec, struct error *err)
{
    enum pipe_end ours = spec->upload ? PIPE_WRITE : PIPE_READ;
    int ends[2];

    if (spec->upload)
        errand->stream =
            (struct rpc_stream){.on_data = on_data, .on_end = on_end, .contiguous = true};
    else
        errand->stream.on_room = send_output;
    if (rpc_stream_open(&errand->stream, errand->call->peer, spec->upload ?: spec->download, err) <
            0 ||
        pipe_open(ends, ours, err) < 0)
        return -1;
    errand->pipe = ends[ours];
    ev_io_init(&errand->ready, spec->upload ? on_writable : on_readable, errand->pipe,
               spec->upload ? EV_WRITE : EV_READ);
    ev_io_start(EV_DEFAULT, &errand->ready);
    return ends[!ours];
}

static int begin(struct errand *errand, const struct errand_spec *spec, struct error *err)
{
    auto_close int stream = -1;
    struct report *report;
    pid_t pid;

    if (errand_count > ERRANDS_MAX)
        return error_set(err, HUTCH_ERR_BUSY, "%d calls are already at work on folders",
                         ERRANDS_MAX);
    errand->report_size = sizeof *report + spec->result_size;
    errand->report = report =
        mmap(NULL, errand->report_size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (report == MAP_FAILED)
        return error_sys(err, "cannot map memory");
    errand->cgroup = cgroup_new(err);
    if (!errand->cgroup ||
        ((spec->upload || spec->download) && (stream = open_stream(errand, spec, err)) < 0))
        return -1;

    pid = fork();
    if (pid < 0)
        return error_sys(err, "cannot start a process");
    if (pid == 0) {
        report->state =
            run_child(errand, spec, stream, &report->err) < 0 ? REPORT_FAILED : REPORT_DONE;
        _exit(EXIT_SUCCESS);
    }
    ev_child_init(&errand->child, on_child, pid, 0);
    ev_child_start(EV_DEFAULT, &errand->child);
    return 0;
}

void errand_start(struct rpc_call *call, const struct errand_spec *spec)
{
    struct errand *errand = mem_new(struct errand);
    struct error err;

    errand_count++;
    *errand = (struct errand){.call = call, .report = MAP_FAILED, .pipe = -1};
    ev_init(&errand->wake, on_wake);
    call->arg = errand;
    call->on_cancel = on_cancel;
    if (begin(errand, spec, &err) < 0)
        finish(errand, &err);
}
