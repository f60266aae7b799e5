#include "base/spawn.h"

#include "base/clock.h"
#include "base/fs.h"
#include "base/mem.h"

#include <assert.h>
#include <fcntl.h>
#include <libgen.h>
#include <poll.h>
#include <sched.h>
#include <signal.h>
#include <spawn.h>
#include <stdio.h>
#include <string.h>
#include <sys/pidfd.h>
#include <sys/wait.h>

#define SPAWN_FDS_MAX 16
#define OUTPUT_MAX (16 * MiB)
#define QUOTE_MAX 300

static void arrange_fds(posix_spawn_file_actions_t *actions, const struct spawn *spawn)
{
    int count = MAX(spawn->fd_count, 3);
    int shelf = count;

    assert(count <= SPAWN_FDS_MAX);
    /* By way of numbers above them all, since one source may be another's destination. */
    for (int i = 0; i < spawn->fd_count; i++)
        shelf = MAX(shelf, spawn->fds[i] + 1);
    for (int i = 0; i < count; i++) {
        if (i < spawn->fd_count && spawn->fds[i] >= 0)
            posix_spawn_file_actions_adddup2(actions, spawn->fds[i], shelf + i);
        else
            posix_spawn_file_actions_addopen(actions, shelf + i, "/dev/null", O_RDWR, 0);
    }
    for (int i = 0; i < count; i++)
        posix_spawn_file_actions_adddup2(actions, shelf + i, i);
    posix_spawn_file_actions_addclosefrom_np(actions, count);
}

/* Returns 0 or an error number. */
static int launch(const char *program, const struct spawn *spawn, pid_t *pid)
{
    int flags = POSIX_SPAWN_SETSIGMASK | POSIX_SPAWN_SETSIGDEF;
    posix_spawn_file_actions_t actions;
    posix_spawnattr_t attributes;
    sigset_t signals;
    int result;

    posix_spawn_file_actions_init(&actions);
    arrange_fds(&actions, spawn);
    if (spawn->cwd)
        posix_spawn_file_actions_addchdir_np(&actions, spawn->cwd);

    posix_spawnattr_init(&attributes);
    posix_spawnattr_setflags(&attributes,
                             (short)(flags | (spawn->detached ? POSIX_SPAWN_SETSID : 0)));
    sigemptyset(&signals);
    posix_spawnattr_setsigmask(&attributes, &signals);
    sigfillset(&signals);
    posix_spawnattr_setsigdefault(&attributes, &signals);

    result = posix_spawn(pid, program, &actions, &attributes, (char *const *)spawn->argv,
                         spawn->env ? (char *const *)spawn->env : environ);
    posix_spawnattr_destroy(&attributes);
    posix_spawn_file_actions_destroy(&actions);
    return result;
}

int spawn_start(const struct spawn *spawn, struct error *err)
{
    auto_close int own_namespace = -1;
    char program[PATH_MAX];
    int failure, pidfd;
    pid_t pid;

    if (spawn_find(spawn->argv[0], program, err) < 0)
        return -1;

    /* The namespace for children is a property of the thread, which takes its own back below. */
    if (spawn->detached) {
        own_namespace = open("/proc/thread-self/ns/pid", O_RDONLY | O_CLOEXEC);
        if (own_namespace < 0 || unshare(CLONE_NEWPID) < 0)
            return error_sys(err, "cannot make a PID namespace");
    }
    failure = launch(program, spawn, &pid);
    if (spawn->detached && setns(own_namespace, CLONE_NEWPID) < 0)
        abort();
    if (failure) {
        errno = failure;
        return error_sys(err, "cannot run %s", program);
    }

    pidfd = pidfd_open(pid, 0);
    if (pidfd < 0) {
        (void)error_sys(err, "cannot watch %s", program);
        kill(pid, SIGKILL);
        waitpid(pid, NULL, 0);
    }
    return pidfd;
}

int spawn_reap(int pidfd)
{
    siginfo_t info = {0};

    while (waitid(P_PIDFD, (id_t)pidfd, &info, WEXITED) < 0) {
        if (errno != EINTR)
            return -1;
    }
    return info.si_code == CLD_EXITED ? info.si_status : 128 + info.si_status;
}

static bool wait_readable(int fd, uint64_t deadline_us)
{
    for (uint64_t now_us; (now_us = clock_steady_us()) < deadline_us;) {
        struct pollfd wait = {.fd = fd, .events = POLLIN};

        if (poll(&wait, 1, (int)MIN((deadline_us - now_us) / 1000 + 1, INT_MAX)) > 0)
            return true;
    }
    return false;
}

/* Reads `fd` to its end and waits for the child's, or until the time is up. */
static bool collect(int fd, int pidfd, unsigned timeout_ms, struct buf *output)
{
    uint64_t deadline_us = clock_steady_us() + timeout_ms * 1000ULL;

    while (wait_readable(fd, deadline_us)) {
        if (buf_read(output, fd, 16 * KiB) == 0)
            return wait_readable(pidfd, deadline_us);
        buf_keep_last(output, OUTPUT_MAX);
    }
    return false;
}

int spawn_run(const struct spawn *spawn, unsigned timeout_ms, struct buf *output, struct error *err)
{
    auto_close int reader = -1, writer = -1, pidfd = -1;
    auto_buf struct buf discarded = {0};
    struct spawn captured = *spawn;
    int ends[2], status;
    bool in_time;

    if (pipe2(ends, O_CLOEXEC) < 0)
        return error_sys(err, "cannot make a pipe");
    reader = ends[0];
    writer = ends[1];
    captured.fds = (int[]){-1, writer, writer};
    captured.fd_count = 3;
    pidfd = spawn_start(&captured, err);
    if (pidfd < 0)
        return -1;
    fd_close(&writer);

    output = output ?: &discarded;
    in_time = collect(reader, pidfd, timeout_ms, output);
    if (!in_time)
        pidfd_send_signal(pidfd, SIGKILL, NULL, 0);
    status = spawn_reap(pidfd);
    if (!in_time)
        return error_set(err, HUTCH_ERR_TIMEOUT, "%s did not end within %u ms", spawn->argv[0],
                         timeout_ms);
    if (status == 0)
        return 0;

    while (output->size > 0 && output->data[output->size - 1] == '\n')
        output->size--;
    return error_set(err, HUTCH_ERR_INTERNAL, "%s failed with status %d: %s", spawn->argv[0],
                     status, buf_text(output) + output->size - MIN(output->size, QUOTE_MAX));
}

int spawn_find(const char *name, char path[PATH_MAX], struct error *err)
{
    auto_free char *folders =
        mem_printf("%s:/usr/local/bin:/usr/bin:/usr/sbin:/bin:/sbin", getenv("PATH") ?: "");

    if (strchr(name, '/')) {
        if (access(fs_format_path(path, "%s", name), X_OK) < 0)
            return error_path(err, "cannot run %s", name);
        return 0;
    }
    for (char *rest = folders, *folder; (folder = strsep(&rest, ":"));) {
        if (folder[0] == '/' && access(fs_format_path(path, "%s/%s", folder, name), X_OK) == 0)
            return 0;
    }
    return error_set(err, HUTCH_ERR_NOT_FOUND, "%s is not installed", name);
}

int spawn_find_own(const char *name, char path[PATH_MAX], struct error *err)
{
    auto_free char *self = realpath("/proc/self/exe", NULL);
    const char *beside = self ? dirname(self) : SBINDIR;
    /* The relative ones find an installation that was staged or moved. */
    const char *folders[] = {
        beside,
        fs_path("%s/../libexec/" PACKAGE, beside),
        fs_path("%s/../sbin", beside),
        PKGLIBEXECDIR,
        SBINDIR,
    };

    for (size_t i = 0; i < ARRAY_SIZE(folders); i++) {
        if (access(fs_format_path(path, "%s/%s", folders[i], name), X_OK) == 0)
            return 0;
    }
    return error_set(err, HUTCH_ERR_NOT_FOUND, "%s is neither in %s nor in %s; reinstall hutch",
                     name, beside, PKGLIBEXECDIR);
}
