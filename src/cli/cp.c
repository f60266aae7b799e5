/*
 * `hutch cp`: what goes where, and single files. Here on the host, a link is followed only if the
 * user named it, since an earlier copy may have brought it out of a guest.
 */
#include "cli/cp.h"

#include "base/mem.h"
#include "base/random.h"
#include "base/text.h"
#include "cli/flags.h"

#include <fcntl.h>
#include <libgen.h>
#include <stdio.h>
#include <sys/stat.h>

#define NOT_A_FOLDER "is not a folder, so a folder cannot be copied there"

/* A single file on its way out. */
struct fetch {
    struct copy *copy;
    struct hutch_file file;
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

/* The last name in a path. For `..` and `/` it is `.`, which stands for a folder's contents. */
static char *name_of(const char *path)
{
    auto_free char *copy = mem_strdup(path);
    const char *name = basename(copy);

    return mem_strdup(text_equal(name, "..") || text_equal(name, "/") ? "." : name);
}

static char *parent_of(const char *path)
{
    auto_free char *copy = mem_strdup(path);

    return mem_strdup(dirname(copy));
}

static char *inside(const char *folder, const char *source)
{
    auto_free char *name = name_of(source);

    return mem_printf("%s%s%s", folder, ends_with_slash(folder) ? "" : "/", name);
}

/* With `into`, the source keeps its name inside the destination. Otherwise it becomes that. */
static int copy_tree(int (*carry)(struct copy *copy, const char *folder, const char *name),
                     struct copy *copy, const char *source, const char *destination, bool into)
{
    auto_free char *name = name_of(into ? source : destination);
    auto_free char *parent = parent_of(destination);

    return carry(copy, into ? destination : parent, name);
}

/* Returns NULL if the call failed. */
static const struct hutch_file *look_in_guest(const struct copy *copy, bool follow)
{
    struct hutch_file_stat_params params = {copy->sandbox, copy->guest_path, copy->user, !follow};
    const struct hutch_file *file = NULL;

    return hutch_file_stat(copy->relay.cli->hutch, &params, &file) < 0 ? NULL : file;
}

static void on_written(void *arg, const struct hutch_error *error, const struct hutch_file *file)
{
    relay_answered(arg, error);
}

static int copy_file_in(struct copy *copy, bool into)
{
    bool piped = text_equal(copy->host_path, STANDARD_IO);
    const char *name = piped ? "standard input" : copy->host_path;
    auto_close int fd = piped ? dup(STDIN_FILENO) : open(name, O_RDONLY | O_CLOEXEC | O_NOCTTY);
    auto_free char *joined = into ? inside(copy->guest_path, name) : NULL;
    struct hutch_file_write_params params = {copy->sandbox, joined ?: copy->guest_path, copy->user};
    struct relay *relay = &copy->relay;
    struct stat info;

    if (fd < 0 || fstat(fd, &info) < 0)
        return cli_fail("cannot read %s: %m", name);
    if (!piped && S_ISREG(info.st_mode)) {
        /* The type's bits go along so that a mode of 000 does not count as absent. */
        params.mode = info.st_mode;
        params.modified_ms =
            (uint64_t)MAX(info.st_mtim.tv_sec, 0) * 1000 + (uint64_t)info.st_mtim.tv_nsec / 1000000;
    }
    params.stream = relay_upload(relay, fd, name);
    return relay_run(relay, hutch_file_write_async(relay->cli->hutch, &params, on_written, relay));
}

static int copy_in(struct copy *copy)
{
    /* Whatever makes the look fail, other than a new name, makes the copy fail too. */
    auto_result const struct hutch_file *there = look_in_guest(copy, true);
    bool is_folder = there && there->type == HUTCH_FILE_TYPE_FOLDER;
    bool into = is_folder || ends_with_slash(copy->guest_path);
    const char *source = copy->host_path;
    struct stat info;

    if (text_equal(source, STANDARD_IO))
        return into ? copy_tree_in(copy, copy->guest_path, NULL) : copy_file_in(copy, false);
    /* A pipe is read, also through a link such as the shell's /dev/fd/63. */
    if (stat(source, &info) == 0 && !S_ISREG(info.st_mode) && !S_ISDIR(info.st_mode))
        return copy_file_in(copy, into);
    if ((copy->follow ? stat : lstat)(source, &info) < 0)
        return cli_fail("cannot read %s: %m", source);
    if (S_ISREG(info.st_mode) && !copy->owners)
        return copy_file_in(copy, into);
    if (S_ISDIR(info.st_mode) && there && !is_folder)
        return cli_fail("%s:%s " NOT_A_FOLDER, copy->sandbox, copy->guest_path);
    return copy_tree(copy_tree_in, copy, source, copy->guest_path,
                     S_ISDIR(info.st_mode) ? is_folder : into);
}

static void on_read(void *arg, const struct hutch_error *error,
                    const struct hutch_file_read_result *result)
{
    struct fetch *fetch = arg;

    if (result)
        fetch->file = *result->file;
    relay_answered(&fetch->copy->relay, error);
}

static int read_into(struct fetch *fetch, int fd, const char *name)
{
    struct copy *copy = fetch->copy;
    struct hutch_file_read_params params = {copy->sandbox, copy->guest_path, copy->user};
    struct relay *relay = &copy->relay;

    params.stream = relay_download(relay, fd, name);
    return relay_run(relay, hutch_file_read_async(relay->cli->hutch, &params, on_read, fetch));
}

static int set_attributes(const struct fetch *fetch, int fd)
{
    const struct hutch_file *file = &fetch->file;
    const struct timespec times[] = {
        {.tv_nsec = UTIME_OMIT},
        {(time_t)(file->modified_ms / 1000), (long)(file->modified_ms % 1000) * 1000000},
    };

    if (fetch->copy->owners && fchown(fd, file->uid, file->gid) < 0)
        return -1;
    /* Never set-user-id, set-group-id or sticky: the guest chose these bits. */
    return fchmod(fd, file->mode & ACCESSPERMS) < 0 ? -1 : futimens(fd, times);
}

static char *draft_beside(const char *path)
{
    auto_free char *parent = parent_of(path);
    char id[ID_SIZE];

    random_id(id);
    return mem_printf("%s/.hutch-%s", parent, id);
}

/* The file is written beside `path`, and gets that name only once it is whole. */
static int replace_file(struct copy *copy, const char *path)
{
    auto_free char *draft = draft_beside(path);
    auto_close int fd = open(draft, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    struct fetch fetch = {copy};
    int status;

    if (fd < 0)
        return cli_fail("cannot write to %s: %m", path);
    status = read_into(&fetch, fd, path);
    if (status == 0 &&
        (set_attributes(&fetch, fd) < 0 || close(take_fd(&fd)) < 0 || rename(draft, path) < 0))
        status = cli_fail("cannot write to %s: %m", path);
    if (status)
        unlink(draft);
    return status;
}

static int replace_with_link(const char *path, const char *target)
{
    auto_free char *draft = draft_beside(path);
    int status = 0;

    if (symlink(target, draft) < 0 || rename(draft, path) < 0) {
        status = cli_fail("cannot write to %s: %m", path);
        unlink(draft);
    }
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
    if (fd < 0)
        return cli_fail("cannot write to %s: %m", path);
    return read_into(&(struct fetch){copy}, fd, path);
}

static int copy_out(struct copy *copy)
{
    const char *source = copy->guest_path, *path = copy->host_path;
    struct stat info;
    bool piped = text_equal(path, STANDARD_IO), exists = !piped && stat(path, &info) == 0;
    bool is_folder = exists && S_ISDIR(info.st_mode);
    /* The destination itself never becomes a link, which the same command would then follow. */
    auto_result const struct hutch_file *file = look_in_guest(copy, copy->follow || !is_folder);
    auto_free char *name = name_of(source), *joined = inside(path, source);

    if (!file)
        return cli_fail_call(copy->relay.cli);
    if (file->type == HUTCH_FILE_TYPE_FOLDER) {
        if (piped)
            return copy_tree_out(copy, NULL, name);
        if (exists && !is_folder)
            return cli_fail("%s " NOT_A_FOLDER, path);
        return copy_tree(copy_tree_out, copy, source, path, is_folder);
    }
    if (piped)
        return read_into(&(struct fetch){copy}, STDOUT_FILENO, "standard output");
    if (is_folder && file->target)
        return replace_with_link(joined, file->target);
    return is_folder || ends_with_slash(path) ? replace_file(copy, joined)
                                              : write_to_path(copy, path);
}

int cli_cp(struct cli *cli)
{
    struct copy copy = {.relay.cli = cli};
    const struct flag flags[] = {
        {'a', "archive", NULL, flag_switch, &copy.owners, "keep numeric owners"},
        {'L', "follow-link", NULL, flag_switch, &copy.follow, "follow SOURCE if it is a link"},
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
