/*
 * Our standard descriptors are shared with the shell and whatever else it started, so they are
 * never made non-blocking. Instead each read and write follows a poll(), and a write to anything
 * but a file is no larger than what poll() promises that a pipe will take.
 */
#include "cli/relay.h"

#include "cli/terminal.h"

#include <assert.h>
#include <fcntl.h>
#include <limits.h>
#include <poll.h>
#include <signal.h>
#include <string.h>
#include <sys/stat.h>

#define READ_MAX (64 * KiB)
#define DETACH_FIRST 0x10  /* Ctrl-P */
#define DETACH_SECOND 0x11 /* Ctrl-Q */

enum { SLOT_SIGNALS, SLOT_DAEMON, SLOT_SOURCE, SLOT_SINKS, SLOTS = SLOT_SINKS + RELAY_SINKS_MAX };

static const int caught[] = {SIGHUP, SIGINT, SIGTERM, SIGPIPE, SIGWINCH, SIGCONT};

/* A handler and a pipe rather than a signalfd, so that a signal also ends a write that is stuck. */
static int signal_pipe[2] = {-1, -1};

static void on_signal(int number)
{
    int saved = errno;

    if (number != SIGPIPE)
        (void)!write(signal_pipe[1], &(uint8_t){(uint8_t)number}, 1);
    errno = saved;
}

/* One that we were started ignoring, as under nohup, stays ignored. */
static void set_handlers(void (*handler)(int))
{
    for (size_t i = 0; i < ARRAY_SIZE(caught); i++) {
        struct sigaction before;

        if (sigaction(caught[i], NULL, &before) == 0 && before.sa_handler != SIG_IGN)
            sigaction(caught[i], &(struct sigaction){.sa_handler = handler}, NULL);
    }
}

static void abandon(struct relay *relay, int status)
{
    if (relay->abandoned)
        return;
    relay->abandoned = status;
    hutch_cancel(relay->cli->hutch, relay->call);
}

uint32_t relay_upload(struct relay *relay, int fd, const char *name)
{
    relay->source = (struct relay_end){hutch_upload_open(relay->cli->hutch, NULL, NULL), fd, name};
    return relay->source.stream;
}

static void on_data(void *arg, uint64_t offset, const void *data, size_t size)
{
    struct relay_end *sink = arg;

    buf_append(&sink->pending, data, size);
    sink->offset = offset + size;
}

uint32_t relay_download(struct relay *relay, int fd, const char *name)
{
    struct relay_end *sink = &relay->sinks[relay->sink_count++];
    struct stat info;

    assert(relay->sink_count <= RELAY_SINKS_MAX);
    *sink = (struct relay_end){hutch_download_open(relay->cli->hutch, on_data, sink), fd, name};
    sink->write_max = PIPE_BUF;
    if (fstat(fd, &info) == 0 && (S_ISREG(info.st_mode) || (S_ISCHR(info.st_mode) && !isatty(fd)) ||
                                  (fcntl(fd, F_GETFL) & O_NONBLOCK)))
        sink->write_max = SIZE_MAX;
    return sink->stream;
}

int relay_reopen(struct relay *relay, bool wanted, uint64_t offset)
{
    struct relay_end *source = &relay->source;
    struct hutch *hutch = relay->cli->hutch;

    source->stream = source->stream && wanted ? hutch_upload_open(hutch, NULL, NULL) : 0;
    source->unsent = source->stream ? source->offset - offset : 0;
    for (size_t i = 0; i < relay->sink_count; i++)
        relay->sinks[i].stream = hutch_download_open(hutch, on_data, &relay->sinks[i]);
    if (source->unsent <= source->recent.size)
        return 0;
    source->stream = 0;
    return error_set(&relay->err, HUTCH_ERR_INVALID_STATE,
                     "cannot go on with %s: the process has had other input meanwhile",
                     source->name);
}

void relay_answered(struct relay *relay, const struct hutch_error *error)
{
    relay->unanswered -= relay->call != 0;
    relay->call = 0;
    relay->failed = error != NULL;
    if (error)
        error_format(&relay->err, error->code, 0, "%s", error->message);
}

/* Sends what a lost connection has lost. Returns whether the source should now be read. */
static bool catch_up(struct relay *relay)
{
    struct relay_end *source = &relay->source;
    struct hutch *hutch = relay->cli->hutch;

    if (relay->abandoned || relay->detached || !source->stream)
        return false;
    if (source->unsent > 0)
        source->unsent -= hutch_upload_write(
            hutch, source->stream, source->recent.data + source->recent.size - source->unsent,
            source->unsent);
    if (source->unsent == 0 && source->ended)
        hutch_upload_end(hutch, source->stream);
    return source->unsent == 0 && !source->ended && hutch_upload_room(hutch, source->stream) > 0;
}

static void send_input(struct relay *relay, const uint8_t *data, size_t size)
{
    struct relay_end *source = &relay->source;

    source->offset += size;
    if (!relay->reconnect && !relay->terminal) {
        hutch_upload_write(relay->cli->hutch, source->stream, data, size);
        return;
    }
    /* The guest grants no more than a window beyond what it has. */
    buf_keep_last(&source->recent, HUTCH_STREAM_WINDOW + source->unsent);
    buf_append(&source->recent, data, size);
    source->unsent += size;
}

/* The first of the two keys that detach is held back until the next shows what it meant. */
static void send_keys(struct relay *relay, const uint8_t *keys, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        if (relay->detaching && keys[i] == DETACH_SECOND) {
            catch_up(relay);
            relay->detached = true;
            hutch_cancel(relay->cli->hutch, relay->call);
            return;
        }
        if (relay->detaching)
            send_input(relay, &(uint8_t){DETACH_FIRST}, 1);
        relay->detaching = keys[i] == DETACH_FIRST;
        if (!relay->detaching)
            send_input(relay, &keys[i], 1);
    }
}

static void read_source(struct relay *relay)
{
    struct relay_end *source = &relay->source;
    size_t room = hutch_upload_room(relay->cli->hutch, source->stream);
    uint8_t data[READ_MAX];
    ssize_t size;

    if (room == 0)
        return;
    size = read(source->fd, data, MIN(room, sizeof data));
    if (size > 0 && relay->terminal && !relay->owns)
        send_keys(relay, data, (size_t)size);
    else if (size > 0)
        send_input(relay, data, (size_t)size);
    else if (size == 0)
        source->ended = true;
    else if (errno != EINTR && errno != EAGAIN)
        abandon(relay, cli_fail("cannot read %s: %m", source->name));
}

static void write_sink(struct relay *relay, struct relay_end *sink)
{
    ssize_t size = write(sink->fd, sink->pending.data, MIN(sink->pending.size, sink->write_max));

    if (size >= 0)
        buf_consume(&sink->pending, (size_t)size);
    else if (errno == EPIPE)
        abandon(relay, STATUS_SIGNAL(SIGPIPE));
    else if (errno != EINTR && errno != EAGAIN)
        abandon(relay, cli_fail("cannot write to %s: %m", sink->name));
}

static void on_signal_passed(void *arg, const struct hutch_error *error,
                             const struct hutch_empty *result)
{
    struct relay *relay = arg;

    relay->unanswered--;
    if (error && relay->call)
        abandon(relay, STATUS_SIGNAL(relay->passed_signal));
}

static bool pass_signal(struct relay *relay, int number)
{
    struct hutch_process_signal_params params = {relay->sandbox, relay->process, (uint32_t)number};

    if (!relay->owns || !relay->call || relay->passed_signal ||
        !hutch_process_signal_async(relay->cli->hutch, &params, on_signal_passed, relay))
        return false;
    relay->passed_signal = number;
    relay->unanswered++;
    return true;
}

static void take_terminal(struct relay *relay)
{
    struct hutch_terminal size = terminal_size();
    struct hutch_process_resize_params params = {relay->sandbox, relay->process, &size};

    if (!relay->terminal || !relay->call)
        return;
    if (relay->source.stream)
        terminal_make_raw();
    hutch_process_resize_async(relay->cli->hutch, &params, NULL, NULL);
}

/* Whether the daemon has gone, and somebody would wait for it. */
static bool is_interrupted(const struct relay *relay)
{
    return relay->reconnect && relay->failed && relay->err.code == HUTCH_ERR_UNAVAILABLE &&
           relay->unanswered == 0 && !relay->abandoned && !relay->detached;
}

static void read_signal(struct relay *relay)
{
    uint8_t number;

    if (read(signal_pipe[0], &number, 1) != 1)
        return;
    if (number == SIGWINCH || number == SIGCONT)
        take_terminal(relay);
    else if (relay->abandoned)
        hutch_close(take_ptr(relay->cli->hutch));
    else if (!pass_signal(relay, number))
        abandon(relay, STATUS_SIGNAL(number));
}

/* Says what to wait for, and returns false if that is nothing. */
static bool prepare(struct relay *relay, struct pollfd slots[SLOTS])
{
    struct hutch *hutch = relay->cli->hutch;
    bool busy = relay->unanswered > 0;

    if (!hutch || is_interrupted(relay))
        return false;
    for (size_t i = 0; i < SLOTS; i++)
        slots[i] = (struct pollfd){.fd = -1};

    for (size_t i = 0; i < relay->sink_count; i++) {
        struct relay_end *sink = &relay->sinks[i];

        if (relay->abandoned)
            buf_fini(&sink->pending);
        hutch_download_hold(hutch, sink->stream, sink->pending.size >= HUTCH_STREAM_WINDOW);
        if (sink->pending.size > 0) {
            slots[SLOT_SINKS + i] = (struct pollfd){sink->fd, POLLOUT};
            busy = true;
        }
    }
    if (catch_up(relay))
        slots[SLOT_SOURCE] = (struct pollfd){relay->source.fd, POLLIN};
    if (relay->unanswered > 0)
        slots[SLOT_DAEMON] = (struct pollfd){hutch_fd(hutch), hutch_events(hutch)};
    slots[SLOT_SIGNALS] = (struct pollfd){signal_pipe[0], POLLIN};
    return busy;
}

static void serve(struct relay *relay, const struct pollfd slots[SLOTS])
{
    if (slots[SLOT_SOURCE].revents)
        read_source(relay);
    for (size_t i = 0; i < relay->sink_count; i++) {
        if (slots[SLOT_SINKS + i].revents)
            write_sink(relay, &relay->sinks[i]);
    }
    /* A lost connection needs no handling here: it fails the calls. */
    if (slots[SLOT_DAEMON].revents)
        hutch_dispatch(relay->cli->hutch);
    if (slots[SLOT_SIGNALS].revents)
        read_signal(relay);
}

static int pump(struct relay *relay)
{
    struct pollfd slots[SLOTS];

    set_handlers(on_signal);
    take_terminal(relay);
    while (prepare(relay, slots)) {
        if (poll(slots, SLOTS, -1) >= 0)
            serve(relay, slots);
        else if (errno != EINTR)
            return -1;
    }
    return 0;
}

/* Without a call, it only writes out what has arrived. */
static void carry(struct relay *relay, uint32_t call)
{
    relay->call = call;
    relay->unanswered = call != 0;
    if (pipe2(signal_pipe, O_CLOEXEC | O_NONBLOCK) < 0 || pump(relay) < 0) {
        abandon(relay, cli_fail("cannot wait for the sandbox: %m"));
        hutch_close(take_ptr(relay->cli->hutch));
    }
    terminal_restore();
    set_handlers(SIG_DFL);
    fd_close(&signal_pipe[0]);
    fd_close(&signal_pipe[1]);
}

int relay_run(struct relay *relay, uint32_t call)
{
    if (!call)
        return cli_fail_call(relay->cli);
    carry(relay, call);
    while (is_interrupted(relay)) {
        call = relay->reconnect(relay);
        relay->failed = !call;
        if (!call)
            relay->reconnect = NULL;
        carry(relay, call);
    }
    buf_fini(&relay->source.recent);
    for (size_t i = 0; i < relay->sink_count; i++)
        buf_fini(&relay->sinks[i].pending);

    if (relay->abandoned)
        return relay->abandoned;
    if (relay->failed && !relay->detached)
        return cli_fail_with(&(struct hutch_error){relay->err.code, relay->err.message});
    return 0;
}
