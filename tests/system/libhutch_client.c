/*
 * Uses libhutch as another project would, through its public header alone, against the daemon at
 * $HUTCH_SOCKET and its `busybox` image. Exits with 1 at the first thing that is not as promised.
 */
#include <hutch/hutch.h>

#include <fcntl.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#define PATIENCE_MS 300000
#define BULK_SIZE (4ULL * HUTCH_STREAM_WINDOW + 123)

#define expect(condition) expect_at(condition, #condition, __LINE__)
#define ARGV(...)                                                                                  \
    {                                                                                              \
        (const char *[]){__VA_ARGS__}, sizeof((const char *[]){__VA_ARGS__}) / sizeof(char *)      \
    }

/* What became of an asynchronous call. */
struct reply {
    int count;
    enum hutch_code code;
    uint32_t exit_code;
};

/* How far each direction has got through one known sequence of bytes. */
struct flow {
    uint64_t sent, received;
};

static struct hutch *hutch;
static char sandbox[32];

static void expect_at(bool holds, const char *condition, int line)
{
    if (holds)
        return;
    fprintf(stderr, "line %d: expected %s (last error: %s)\n", line, condition,
            hutch ? hutch_last_error(hutch)->message : "none");
    exit(1);
}

static bool failed_with(enum hutch_code code)
{
    return hutch_last_error(hutch)->code == code && *hutch_last_error(hutch)->message;
}

static void turn_loop(void)
{
    expect(poll(&(struct pollfd){hutch_fd(hutch), hutch_events(hutch)}, 1, PATIENCE_MS) == 1);
    expect(hutch_dispatch(hutch) == 0);
}

/* Returns the call's error code, which is 0 if it succeeded. */
static enum hutch_code await(uint32_t call, const struct reply *reply)
{
    expect(call != 0 && reply->count == 0);
    while (reply->count == 0)
        turn_loop();
    expect(reply->count == 1);
    return reply->code;
}

static void note(struct reply *reply, const struct hutch_error *error, const void *result)
{
    expect(!error != !result);
    expect(!error || error->code != HUTCH_ERR_UNKNOWN);
    reply->count++;
    reply->code = error ? error->code : HUTCH_ERR_UNKNOWN;
}

static void on_empty(void *arg, const struct hutch_error *error, const struct hutch_empty *result)
{
    note(arg, error, result);
}

static void on_sandbox(void *arg, const struct hutch_error *error,
                       const struct hutch_sandbox *result)
{
    note(arg, error, result);
    if (error)
        fprintf(stderr, "%s\n", error->message);
    expect(result && result->state == HUTCH_STATE_RUNNING);
    snprintf(sandbox, sizeof sandbox, "%s", result->id);
}

static void on_outcome(void *arg, const struct hutch_error *error,
                       const struct hutch_outcome *result)
{
    struct reply *reply = arg;

    note(reply, error, result);
    reply->exit_code = result ? result->exit_code : 0;
}

static uint8_t byte_at(uint64_t offset)
{
    return (uint8_t)(offset * 131 + offset / 251);
}

static void produce(void *arg, uint32_t stream)
{
    struct flow *flow = arg;
    uint8_t piece[10000];
    size_t size, taken;

    do {
        size = BULK_SIZE - flow->sent < sizeof piece ? BULK_SIZE - flow->sent : sizeof piece;
        for (size_t i = 0; i < size; i++)
            piece[i] = byte_at(flow->sent + i);
        taken = hutch_upload_write(hutch, stream, piece, size);
        flow->sent += taken;
    } while (taken > 0);
    if (flow->sent == BULK_SIZE)
        hutch_upload_end(hutch, stream);
}

static void verify(void *arg, uint64_t offset, const void *data, size_t size)
{
    struct flow *flow = arg;

    expect(offset == flow->received);
    for (size_t i = 0; i < size; i++)
        expect(((const uint8_t *)data)[i] == byte_at(flow->received++));
}

static void count_bytes(void *arg, uint64_t offset, const void *data, size_t size)
{
    *(uint64_t *)arg += size;
}

static void test_connecting(void)
{
    hutch = hutch_new();
    expect(hutch_fd(hutch) == -1 && hutch_events(hutch) == 0);
    expect(hutch_ping(hutch, NULL, NULL) < 0 && failed_with(HUTCH_ERR_INVALID_STATE));
    expect(hutch_dispatch(hutch) < 0 && failed_with(HUTCH_ERR_INVALID_STATE));
    expect(!hutch_upload_open(hutch, NULL, NULL) && failed_with(HUTCH_ERR_INVALID_STATE));

    expect(hutch_connect(hutch, "/dev/null/none") < 0 && failed_with(HUTCH_ERR_UNAVAILABLE));
    expect(hutch_last_error(hutch)->retryable);
    expect(strcmp(hutch_code_name(HUTCH_ERR_UNAVAILABLE), "unavailable") == 0);

    expect(hutch_connect(hutch, NULL) == 0 && hutch_events(hutch) == POLLIN);
    expect(hutch_connect(hutch, NULL) < 0 && failed_with(HUTCH_ERR_INVALID_STATE));
    expect(hutch_ping(hutch, NULL, NULL) == 0);
}

static void test_create(void)
{
    struct hutch_sandbox_create_params params = {.image = "busybox", .ephemeral = true};
    struct reply reply = {0};

    expect(await(hutch_sandbox_create_async(hutch, &params, on_sandbox, &reply), &reply) == 0);
}

/* Streams both ways. While the output is held, exactly one window of it arrives. */
static void test_streamed_exec(void)
{
    struct flow flow = {0};
    struct reply reply = {0};
    struct hutch_process_run_params params = {
        .sandbox = sandbox,
        .argv = ARGV("sh", "-c", "cat; exit 7"),
        .stdin_stream = hutch_upload_open(hutch, produce, &flow),
        .stdout_stream = hutch_download_open(hutch, verify, &flow),
    };
    uint32_t call;

    expect(hutch_upload_write(hutch, params.stdin_stream, "early", 5) == 0);
    hutch_download_hold(hutch, params.stdout_stream, true);
    call = hutch_process_run_async(hutch, &params, on_outcome, &reply);
    expect(call != 0 && flow.sent == 0);
    while (flow.received < HUTCH_STREAM_WINDOW && reply.count == 0)
        turn_loop();

    /* Had there been credit, more would have come during this trip to the guest. */
    expect(hutch_file_stat(hutch, &(struct hutch_file_stat_params){sandbox, "/"}, NULL) == 0);
    expect(flow.received == HUTCH_STREAM_WINDOW);

    hutch_download_hold(hutch, params.stdout_stream, false);
    expect(await(call, &reply) == 0 && reply.exit_code == 7);
    expect(flow.sent == BULK_SIZE && flow.received == BULK_SIZE);

    /* The streams ended with the call. */
    expect(hutch_upload_write(hutch, params.stdin_stream, "late", 4) == 0);
    expect(hutch_process_run(hutch, &params, NULL) < 0 && failed_with(HUTCH_ERR_INVALID_ARGUMENT));
}

static void test_cancel(void)
{
    struct reply reply = {0};
    uint64_t printed = 0;
    struct hutch_process_run_params params = {
        .sandbox = sandbox,
        .argv = ARGV("sh", "-c", "echo up; sleep 9999"),
        .stdout_stream = hutch_download_open(hutch, count_bytes, &printed),
    };
    uint32_t call = hutch_process_run_async(hutch, &params, on_outcome, &reply);

    while (printed == 0 && reply.count == 0)
        turn_loop();
    hutch_cancel(hutch, call);
    expect(await(call, &reply) == HUTCH_ERR_CANCELLED);

    hutch_cancel(hutch, call);
    expect(hutch_ping(hutch, NULL, NULL) == 0 && reply.count == 1);
}

static void test_blocking_exec(void)
{
    struct hutch_process_run_params params = {
        .sandbox = sandbox,
        .argv = ARGV("sh", "-c", "cat; echo err >&2; exit 3"),
        .stdin_data = {"a\0b", 3},
    };
    const struct hutch_outcome *outcome;

    expect(hutch_process_run(hutch, &params, &outcome) == 0);
    expect(hutch_ping(hutch, NULL, NULL) == 0);
    expect(outcome->ending == HUTCH_ENDING_EXITED && outcome->exit_code == 3);
    expect(outcome->stdout_data.size == 3 && memcmp(outcome->stdout_data.data, "a\0b", 3) == 0);
    expect(outcome->stderr_data.size == 4 && memcmp(outcome->stderr_data.data, "err\n", 4) == 0);
    hutch_free(outcome);

    params.argv = (struct hutch_strings)ARGV("no-such-program");
    expect(hutch_process_run(hutch, &params, &outcome) < 0 && outcome == NULL);
    expect(failed_with(HUTCH_ERR_PROGRAM_NOT_FOUND) && !hutch_last_error(hutch)->retryable);

    /* An upload that was ended before its call is an empty one. */
    params.argv = (struct hutch_strings)ARGV("cat");
    params.stdin_stream = hutch_upload_open(hutch, NULL, NULL);
    hutch_upload_end(hutch, params.stdin_stream);
    expect(hutch_process_run(hutch, &params, NULL) == 0);
}

static void test_blocking_streams(void)
{
    struct flow flow = {0};
    struct hutch_file_write_params put = {.sandbox = sandbox, .path = "/tmp/bulk"};
    struct hutch_file_read_params get = {.sandbox = sandbox, .path = "/tmp/bulk"};

    put.stream = hutch_upload_open(hutch, produce, &flow);
    expect(hutch_file_write(hutch, &put, NULL) == 0 && flow.sent == BULK_SIZE);

    get.stream = hutch_upload_open(hutch, NULL, NULL);
    expect(hutch_file_read(hutch, &get, NULL) < 0 && failed_with(HUTCH_ERR_INVALID_ARGUMENT));

    /* Some event loops do this to every descriptor that they are given. */
    expect(fcntl(hutch_fd(hutch), F_SETFL, O_NONBLOCK) == 0);
    get.stream = hutch_download_open(hutch, verify, &flow);
    expect(hutch_file_read(hutch, &get, NULL) == 0 && flow.received == BULK_SIZE);
}

static void test_oversized_call(void)
{
    static char huge[5 << 20];
    struct hutch_file_write_params params = {sandbox, "/tmp/huge", .data = {huge, sizeof huge}};

    expect(hutch_file_write(hutch, &params, NULL) < 0 && failed_with(HUTCH_ERR_TOO_LARGE));
    expect(hutch_ping(hutch, NULL, NULL) == 0);
}

static void misbehave(void *arg, const struct hutch_error *error, const struct hutch_empty *result)
{
    struct reply *replies = arg;

    note(&replies[0], error, result);
    expect(hutch_ping(hutch, NULL, NULL) < 0 && failed_with(HUTCH_ERR_INVALID_STATE));
    expect(hutch_dispatch(hutch) < 0 && failed_with(HUTCH_ERR_INVALID_STATE));
    expect(hutch_close(hutch) < 0 && failed_with(HUTCH_ERR_INVALID_STATE));

    /* This much is allowed, for as long as there is a connection. */
    expect((hutch_ping_async(hutch, NULL, on_empty, &replies[1]) == 0) == (error != NULL));
}

static void test_misuse_in_callback(void)
{
    struct reply replies[2] = {0};

    expect(await(hutch_ping_async(hutch, NULL, misbehave, replies), &replies[0]) == 0);
    while (replies[1].count == 0)
        turn_loop();
    expect(replies[1].code == 0);
}

static int next_descriptor(void)
{
    int fd = dup(STDERR_FILENO);

    close(fd);
    return fd;
}

static void test_descriptor(void)
{
    struct hutch_process_start_params server = {.sandbox = sandbox,
                                                .argv = ARGV("nc", "-ll", "-p", "7", "-e", "cat")};
    struct hutch_port_open_params echo = {.sandbox = sandbox, .port = 7};
    const struct hutch_port_open_result *opened;
    int unused = next_descriptor(), fd;
    char heard[8];

    expect(hutch_process_start(hutch, &server, NULL) == 0);
    while (hutch_port_open(hutch, &echo, NULL) < 0)
        expect(failed_with(HUTCH_ERR_CONNECTION_REFUSED));
    expect(next_descriptor() == unused);

    expect(hutch_port_open(hutch, &echo, &opened) == 0);
    fd = (int)opened->descriptor;
    hutch_free(opened);
    expect(fd == unused && fcntl(fd, F_GETFD) == FD_CLOEXEC);
    expect(write(fd, "hi", 2) == 2 && shutdown(fd, SHUT_WR) == 0);
    expect(recv(fd, heard, sizeof heard, MSG_WAITALL) == 2 && memcmp(heard, "hi", 2) == 0);
    close(fd);
}

static void test_destroy(void)
{
    struct hutch_sandbox_ref ref = {sandbox};
    struct reply reply = {0};

    expect(await(hutch_sandbox_destroy_async(hutch, &ref, on_empty, &reply), &reply) == 0);
    expect(hutch_sandbox_get(hutch, &ref, NULL) < 0 && failed_with(HUTCH_ERR_SANDBOX_NOT_FOUND));
}

static void test_blocking_lifecycle(void)
{
    struct hutch_sandbox_create_params params = {.image = "busybox", .ephemeral = true};
    const struct hutch_sandbox *made;
    struct hutch_sandbox_ref ref;

    expect(hutch_sandbox_create(hutch, &params, &made) == 0);
    expect(made->state == HUTCH_STATE_RUNNING && strcmp(made->image, "busybox") == 0);
    ref.sandbox = made->id;
    expect(hutch_sandbox_destroy(hutch, &ref, NULL) == 0);
    expect(hutch_sandbox_get(hutch, &ref, NULL) < 0 && failed_with(HUTCH_ERR_SANDBOX_NOT_FOUND));
    hutch_free(made);
}

static void test_close_with_calls_under_way(void)
{
    struct reply replies[2] = {0};

    expect(hutch_ping_async(hutch, NULL, misbehave, replies) != 0);
    expect(hutch_ping_async(hutch, NULL, NULL, NULL) != 0);
    expect(hutch_close(hutch) == 0);
    hutch = NULL;
    expect(replies[0].count == 1 && replies[0].code == HUTCH_ERR_CANCELLED);
    expect(replies[1].count == 0 && hutch_close(NULL) == 0);
}

/* SIGPIPE would end this program. */
static void test_lost_connection(void)
{
    struct reply reply = {0};

    hutch = hutch_new();
    expect(hutch_connect(hutch, NULL) == 0 && shutdown(hutch_fd(hutch), SHUT_WR) == 0);
    expect(hutch_ping_async(hutch, NULL, on_empty, &reply) != 0);
    expect(hutch_ping(hutch, NULL, NULL) < 0 && failed_with(HUTCH_ERR_UNAVAILABLE));
    expect(reply.count == 1 && reply.code == HUTCH_ERR_UNAVAILABLE);
    expect(hutch_events(hutch) == 0 && hutch_dispatch(hutch) < 0);
    expect(!hutch_ping_async(hutch, NULL, on_empty, &reply) && reply.count == 1);
    expect(hutch_close(hutch) == 0);
}

static void test_adopting(void)
{
    struct hutch *first = hutch_new();
    int fd;

    expect(hutch_connect(first, NULL) == 0);
    fd = dup(hutch_fd(first));
    hutch_close(first);

    hutch = hutch_new();
    expect(hutch_adopt(hutch, -1) < 0 && failed_with(HUTCH_ERR_INVALID_ARGUMENT));
    expect(hutch_adopt(hutch, fd) == 0 && hutch_fd(hutch) == fd);
    expect(hutch_adopt(hutch, fd) < 0 && failed_with(HUTCH_ERR_INVALID_STATE));
    expect(hutch_ping(hutch, NULL, NULL) == 0);
    expect(hutch_close(hutch) == 0 && fcntl(fd, F_GETFD) < 0);
}

int main(void)
{
    test_connecting();
    test_misuse_in_callback();
    test_create();
    test_streamed_exec();
    test_cancel();
    test_blocking_exec();
    test_blocking_streams();
    test_oversized_call();
    test_descriptor();
    test_destroy();
    test_blocking_lifecycle();
    test_close_with_calls_under_way();
    test_lost_connection();
    test_adopting();
    return 0;
}
