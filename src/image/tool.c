#include "image/tool.h"

#include "base/spawn.h"
#include "base/text.h"
#include "image/progress.h"

#include <assert.h>
#include <fcntl.h>
#include <poll.h>
#include <sys/mman.h>

#define ARGS_MAX 64
#define SILENCE_MAX_MS 10000

static const char *const confinement[] = {
    "setpriv", "--pdeathsig=KILL", "unshare", "--pid", "--kill-child", "--mount-proc", "--",
};

static const char *const inherited[] = {
    "APT_CONFIG=", "http_proxy=", "https_proxy=", "ftp_proxy=", "no_proxy=",
};

int tool_require(const char *name, const char *package, struct error *err)
{
    char path[PATH_MAX];

    if (spawn_find(name, path, err) == 0)
        return 0;
    if (!package)
        return -1;
    return error_set(err, HUTCH_ERR_NOT_FOUND, "%s is not installed; run `apt-get install %s`",
                     name, package);
}

static const char *find_variable(const char *prefix)
{
    for (char **variable = environ; *variable; variable++) {
        if (text_starts(*variable, prefix))
            return *variable;
    }
    return NULL;
}

static int start(const struct tool *tool, int out, int errors, struct error *err)
{
    const char *env[ARRAY_SIZE(inherited) + 3] = {"PATH=/usr/sbin:/usr/bin:/sbin:/bin", "LC_ALL=C"};
    const char *argv[ARGS_MAX] = {0};
    size_t args = ARRAY_SIZE(confinement), variables = 2;
    char program[PATH_MAX];

    if (tool_require(tool->argv[0], tool->package, err) < 0 ||
        spawn_find(tool->argv[0], program, err) < 0)
        return -1;
    memcpy(argv, confinement, sizeof confinement);
    argv[args++] = program;
    for (const char *const *arg = tool->argv + 1; *arg; arg++) {
        assert(args < ARGS_MAX - 1);
        argv[args++] = *arg;
    }
    for (size_t i = 0; i < ARRAY_SIZE(inherited); i++) {
        if ((env[variables] = find_variable(inherited[i])))
            variables++;
    }
    return spawn_start(
        &(struct spawn){argv, env, tool->cwd, .fds = (int[]){-1, out, errors}, .fd_count = 3}, err);
}

/* Shows what arrives on `fd`, until its end. Returns whether any of that spoke of a full disk. */
static bool relay(int fd, const char *name)
{
    auto_buf struct buf pending = {0};
    bool disk_full = false;

    for (bool more = true; more;) {
        if (poll(&(struct pollfd){.fd = fd, .events = POLLIN}, 1, SILENCE_MAX_MS) == 0) {
            progress_detail("%s is still at work", name);
            continue;
        }
        more = buf_read(&pending, fd, 16 * KiB) > 0;
        if (!more)
            buf_append(&pending, "\n", 1);
        for (uint8_t *end; pending.size && (end = memchr(pending.data, '\n', pending.size));) {
            const char *line = (char *)pending.data;

            *end = '\0';
            if (*line)
                progress_detail("%s", line);
            disk_full |= strstr(line, "No space left on device") != NULL;
            buf_consume(&pending, (size_t)(end + 1 - pending.data));
        }
    }
    return disk_full;
}

static int collect(int fd, struct buf *output, struct error *err)
{
    ssize_t got = lseek(fd, 0, SEEK_SET);

    while (got >= 0 && (got = buf_read(output, fd, 16 * KiB)) > 0)
        continue;
    return got < 0 ? error_sys(err, "cannot read a program's output") : 0;
}

int tool_run(const struct tool *tool, struct error *err)
{
    auto_close int reader = -1, writer = -1, pidfd = -1;
    auto_close int captured = memfd_create("output", MFD_CLOEXEC);
    const char *name = basename(tool->argv[0]);
    int ends[2], status;
    bool disk_full;

    if (captured < 0 || pipe2(ends, O_CLOEXEC) < 0)
        return error_sys(err, "cannot run %s", name);
    reader = ends[0];
    writer = ends[1];
    pidfd = start(tool, tool->output ? captured : writer, writer, err);
    if (pidfd < 0)
        return -1;
    fd_close(&writer);
    disk_full = relay(reader, name);
    status = spawn_reap(pidfd);

    if (status == 0)
        return tool->output ? collect(captured, tool->output, err) : 0;
    if (disk_full)
        return error_set(err, HUTCH_ERR_NO_SPACE, "%s ran out of disk space", name);
    return error_set(err, HUTCH_ERR_INTERNAL, "%s failed with status %d (see above)%s%s", name,
                     status, tool->advice ? "; " : "", tool->advice ?: "");
}
