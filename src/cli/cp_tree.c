/*
 * `hutch cp` of folders. They travel as tar archives, which a child packs or unpacks at the far end
 * of a pipe while we see to the call.
 */
#include "cli/cp.h"

#include "base/text.h"
#include "tree/pack.h"
#include "tree/unpack.h"

#include <archive.h>
#include <fcntl.h>
#include <inttypes.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/wait.h>

#define BLOCK_SIZE (64 * KiB)

/* Memory that the child shares with us. */
struct report {
    volatile bool failed;
    struct error err;
    struct hutch_file_tally tally;
};

struct transfer {
    struct copy *copy;
    const char *folder, *name;
    struct report *report;
    pid_t child;
    int pipe;
    uint64_t skipped; /* by the guest */
};

typedef int work_fn(const struct transfer *transfer, int fd, struct error *err);

static int pack(const struct transfer *transfer, int fd, struct error *err)
{
    const struct pack_options options = {transfer->name, transfer->copy->follow};

    return pack_tree(transfer->copy->host_path, fd, &options, &transfer->report->tally, err);
}

static int decompress(const struct transfer *transfer, int fd, struct error *err)
{
    struct archive *input = archive_read_new();
    struct archive_entry *whole;
    int result = 0;

    archive_read_support_filter_gzip(input);
    archive_read_support_filter_bzip2(input);
    archive_read_support_filter_xz(input);
    archive_read_support_filter_zstd(input);
    archive_read_support_format_raw(input);
    if (archive_read_open_fd(input, STDIN_FILENO, BLOCK_SIZE) != ARCHIVE_OK ||
        archive_read_next_header(input, &whole) != ARCHIVE_OK ||
        archive_read_data_into_fd(input, fd) != ARCHIVE_OK)
        result = error_set(err, HUTCH_ERR_INVALID_ARGUMENT,
                           "cannot read a tar archive from standard input: %s",
                           archive_error_string(input) ?: "it is cut off");
    archive_read_free(input);
    return result;
}

/* The guest wrote the archive, so it gets no links followed, devices, set-id bits or attributes. */
static int unpack(const struct transfer *transfer, int fd, struct error *err)
{
    const struct unpack_options options = {transfer->name, .owners = transfer->copy->owners};

    /* These may be sent to our whole group. The end of the archive lets us clear up first. */
    signal(SIGHUP, SIG_IGN);
    signal(SIGINT, SIG_IGN);
    signal(SIGTERM, SIG_IGN);
    return unpack_tree(fd, transfer->folder, &options, &transfer->report->tally, err);
}

/* `ours` is the end of the pipe that we keep. */
static int start_child(struct transfer *transfer, work_fn *work, int ours)
{
    struct report *report =
        mmap(NULL, sizeof *report, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    int ends[2];

    if (report == MAP_FAILED || pipe2(ends, O_CLOEXEC) < 0 || (transfer->child = fork()) < 0)
        return cli_fail("cannot start a process: %m");
    transfer->report = report;
    if (transfer->child == 0) {
        close(ends[ours]);
        close(hutch_fd(transfer->copy->relay.cli->hutch));
        report->failed = work(transfer, ends[!ours], &report->err) < 0;
        _exit(EXIT_SUCCESS);
    }
    close(ends[!ours]);
    transfer->pipe = ends[ours];
    fcntl(transfer->pipe, F_SETFL, O_NONBLOCK);
    return 0;
}

static void on_answer(void *arg, const struct hutch_error *error,
                      const struct hutch_file_tally *tally)
{
    struct transfer *transfer = arg;

    /* When one side fails so does the other, and only the first is worth telling. */
    if (transfer->report && transfer->report->failed)
        error = NULL;
    transfer->skipped = tally ? tally->skipped : 0;
    relay_answered(&transfer->copy->relay, error);
}

/* `status` is the call's. */
static int finish(struct transfer *transfer, int status)
{
    const struct report *report = transfer->report;
    bool child_decides = status == 0 || report->failed;
    uint64_t skipped;
    int ending = 0;

    if (!child_decides && transfer->copy->relay.source.stream)
        kill(transfer->child, SIGKILL);
    close(transfer->pipe);
    waitpid(transfer->child, &ending, 0);
    if (!child_decides)
        return status;
    if (report->failed)
        return cli_fail("%s", report->err.message);
    if (WIFSIGNALED(ending))
        return cli_fail("the copy was ended by signal %d", WTERMSIG(ending));
    skipped = report->tally.skipped + transfer->skipped;
    if (skipped)
        cli_say("devices, sockets or pipes that were left out: %" PRIu64, skipped);
    return 0;
}

int copy_tree_in(struct copy *copy, const char *folder, const char *name)
{
    struct hutch_file_upload_params params = {copy->sandbox, folder, copy->user,
                                              .owners = copy->owners, .follow = true};
    bool piped = text_equal(copy->host_path, STANDARD_IO);
    struct transfer transfer = {copy, folder, name};
    struct relay *relay = &copy->relay;
    uint32_t call;

    if (start_child(&transfer, piped ? decompress : pack, 0))
        return STATUS_FAILED;
    params.stream = relay_upload(relay, transfer.pipe, copy->host_path);
    call = hutch_file_upload_async(relay->cli->hutch, &params, on_answer, &transfer);
    return finish(&transfer, relay_run(relay, call));
}

int copy_tree_out(struct copy *copy, const char *folder, const char *name)
{
    struct hutch_file_download_params params = {copy->sandbox, copy->guest_path, copy->user,
                                                .name = folder ? NULL : name, .follow = true};
    struct transfer transfer = {copy, folder, name, .pipe = STDOUT_FILENO};
    struct relay *relay = &copy->relay;
    int status;

    if (folder && start_child(&transfer, unpack, 1))
        return STATUS_FAILED;
    params.stream = relay_download(relay, transfer.pipe, folder ?: "standard output");
    status = relay_run(relay,
                       hutch_file_download_async(relay->cli->hutch, &params, on_answer, &transfer));
    return folder ? finish(&transfer, status) : status;
}
