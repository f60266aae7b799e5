/* `hutch cp`: one file, either way. No name that the guest chose is ever used on the host. */
#include "base/mem.h"
#include "base/random.h"
#include "base/text.h"
#include "cli/flags.h"
#include "cli/relay.h"

#include <fcntl.h>
#include <stdio.h>
#include <sys/stat.h>

#define STANDARD_IO "-"
#define FOLDER_ADVICE "is a folder, and cp copies one file; pipe tar through 'hutch exec -i'"

struct copy {
    struct relay relay;
    const char *sandbox, *guest_path, *host_path, *user;
    mode_t mode; /* of the file that was read from the guest */
};

/* Splits SANDBOX:PATH in place. A host path with a colon can be written ./NAME. */
static bool split(char *operand, struct copy *copy)
{
    char *colon = strchr(operand, ':');

    if (!colon)
        return false;
    *colon = '\0';
    if (!text_is_name(operand)) {
        *colon = ':';
        return false;
    }
    copy->sandbox = operand;
    copy->guest_path = colon[1] ? colon + 1 : ".";
    return true;
}

static bool ends_with_slash(const char *path)
{
    return *path && path[strlen(path) - 1] == '/';
}

static char *inside(const char *folder, const char *source)
{
    return mem_printf("%s%s%s", folder, ends_with_slash(folder) ? "" : "/", basename(source));
}

/* Returns 1 or 0, or -1 if the call failed. */
static int is_guest_folder(const struct copy *copy)
{
    struct hutch_file_stat_params params = {copy->sandbox, copy->guest_path, copy->user};
    auto_result const struct hutch_file *file = NULL;

    if (hutch_file_stat(copy->relay.cli->hutch, &params, &file) < 0)
        return -1;
    return file->type == HUTCH_FILE_TYPE_FOLDER;
}

static void on_written(void *arg, const struct hutch_error *error, const struct hutch_file *file)
{
    relay_answered(arg, error);
}

static int copy_in(struct copy *copy)
{
    struct hutch_file_write_params params = {copy->sandbox, copy->guest_path, copy->user};
    bool piped = text_equal(copy->host_path, STANDARD_IO);
    const char *name = piped ? "standard input" : copy->host_path;
    auto_close int fd = piped ? dup(STDIN_FILENO) : open(name, O_RDONLY | O_CLOEXEC | O_NOCTTY);
    struct relay *relay = &copy->relay;
    auto_free char *path = NULL;
    struct stat info;

    if (fd < 0 || fstat(fd, &info) < 0)
        return cli_fail("cannot read %s: %m", name);
    if (S_ISDIR(info.st_mode))
        return cli_fail("%s " FOLDER_ADVICE, name);
    /* The type's bits go along so that a mode of 000 does not count as absent. */
    if (!piped && S_ISREG(info.st_mode))
        params.mode = info.st_mode;

    /* Whatever makes the look fail, other than a new name, makes the write fail too. */
    if (ends_with_slash(params.path) || is_guest_folder(copy) > 0) {
        if (piped)
            return cli_fail("%s:%s is a folder; name the file to write", copy->sandbox,
                            params.path);
        path = inside(params.path, name);
        params.path = path;
    }
    params.stream = relay_upload(relay, fd, name);
    return relay_run(relay, hutch_file_write_async(relay->cli->hutch, &params, on_written, relay));
}

static void on_read(void *arg, const struct hutch_error *error,
                    const struct hutch_file_read_result *result)
{
    struct copy *copy = arg;

    /* Never set-user-id, set-group-id or sticky: the guest chose these bits. */
    if (result)
        copy->mode = result->file->mode & ACCESSPERMS;
    relay_answered(&copy->relay, error);
}

static int read_into(struct copy *copy, int fd, const char *name)
{
    struct hutch_file_read_params params = {copy->sandbox, copy->guest_path, copy->user};
    struct relay *relay = &copy->relay;

    params.stream = relay_download(relay, fd, name);
    return relay_run(relay, hutch_file_read_async(relay->cli->hutch, &params, on_read, copy));
}

/* The file is written beside `path`, and gets that name only once it is whole. */
static int replace_file(struct copy *copy, const char *path)
{
    auto_free char *draft = NULL;
    auto_close int fd = -1;
    char id[ID_SIZE];
    int status;

    random_id(id);
    draft = mem_printf("%.*s.hutch-%s", (int)(basename(path) - path), path, id);
    fd = open(draft, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    if (fd < 0)
        return cli_fail("cannot write to %s: %m", path);

    status = read_into(copy, fd, path);
    if (status == 0 &&
        (fchmod(fd, copy->mode) < 0 || close(take_fd(&fd)) < 0 || rename(draft, path) < 0))
        status = cli_fail("cannot write to %s: %m", path);
    if (status)
        unlink(draft);
    return status;
}

static int write_to_path(struct copy *copy, const char *path)
{
    auto_free char *resolved = NULL;
    auto_close int fd = -1;
    struct stat info;

    if (stat(path, &info) < 0)
        return replace_file(copy, path);
    if (S_ISREG(info.st_mode)) {
        resolved = realpath(path, NULL);
        return replace_file(copy, resolved ?: path);
    }

    /* A device or a pipe is written to, never replaced. */
    fd = open(path, O_WRONLY | O_CLOEXEC | O_NOCTTY);
    return fd < 0 ? cli_fail("cannot write to %s: %m", path) : read_into(copy, fd, path);
}

static int copy_out(struct copy *copy)
{
    const char *path = copy->host_path;
    int folder = is_guest_folder(copy);
    auto_free char *joined = NULL;
    struct stat info;

    if (folder < 0)
        return cli_fail_call(copy->relay.cli);
    if (folder)
        return cli_fail("%s:%s " FOLDER_ADVICE, copy->sandbox, copy->guest_path);
    if (text_equal(path, STANDARD_IO))
        return read_into(copy, STDOUT_FILENO, "standard output");
    if (ends_with_slash(path) || (stat(path, &info) == 0 && S_ISDIR(info.st_mode)))
        joined = inside(path, copy->guest_path);
    return write_to_path(copy, joined ?: path);
}

int cli_cp(struct cli *cli)
{
    struct copy copy = {.relay.cli = cli};
    const struct flag flags[] = {
        {'u', "user", "USER[:GROUP]", flag_text, &copy.user, "act as this user in the sandbox"},
        {0},
    };
    bool outward, inward;

    flags_parse(cli, flags, (struct operands){2, 2});
    outward = split(cli->argv[0], &copy);
    inward = split(cli->argv[1], &copy);
    if (outward == inward)
        flags_refuse(cli, "exactly one of the two paths must be SANDBOX:PATH");
    copy.host_path = cli->argv[outward ? 1 : 0];
    if (!*copy.host_path)
        flags_refuse(cli, "the path on this host is empty");
    return cli_connect(cli) ?: (outward ? copy_out(&copy) : copy_in(&copy));
}
