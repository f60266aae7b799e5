/*
 * The child borrows the agent's memory until it has become the program, as after vfork(). No page
 * table is copied, and the child reports a failure by simply filling in the caller's error. But the
 * agent does the waiting itself: other processes can stop the child, and the kernel's own
 * wait would then hold PID 1 for ever.
 *
 * It moves itself into its cgroup, where clone3() could have started it there, because a move is
 * exempt from pids.max: a command can start even when others have used up every process.
 */
#include "agent/launch.h"

#include "agent/sandbox.h"
#include "agent/trust.h"
#include "agent/user.h"
#include "base/guest.h"
#include "base/mem.h"
#include "base/text.h"

#include <fcntl.h>
#include <grp.h>
#include <poll.h>
#include <sched.h>
#include <signal.h>
#include <sys/ioctl.h>
#include <sys/wait.h>

#define CHILD_STACK_SIZE (64 * KiB)
#define NUDGE_EVERY_MS 50
#define NUDGES_MAX 200

struct environment {
    char **entries; /* ends with a NULL */
    size_t count;
};

struct child {
    const struct command *command;
    const struct cgroup *cgroup;
    const int *stdio;
    const struct environment *env;
    struct user user;
    char cwd[PATH_MAX];
    struct error *err;
    bool failed;
};

static const char *environment_get(const struct environment *env, const char *key)
{
    size_t size = strlen(key);

    for (size_t i = 0; i < env->count; i++) {
        if (strncmp(env->entries[i], key, size) == 0 && env->entries[i][size] == '=')
            return env->entries[i] + size + 1;
    }
    return NULL;
}

/* Adds the names that are not set yet. Within the layer, the later of two wins. */
static void environment_underlay(struct environment *env, struct hutch_pairs layer)
{
    env->entries = mem_resize(env->entries, env->count + layer.count + 1, sizeof(char *));
    for (size_t i = layer.count; i-- > 0;) {
        const struct hutch_pair *pair = &layer.items[i];

        if (!environment_get(env, pair->key))
            env->entries[env->count++] = mem_printf("%s=%s", pair->key, pair->value);
    }
    env->entries[env->count] = NULL;
}

static void environment_fini(struct environment *env)
{
    for (size_t i = 0; i < env->count; i++)
        free(env->entries[i]);
    free(env->entries);
}

static int execute(const struct child *child, const char *path, struct error *err)
{
    execve(path, (char *const *)child->command->argv.items, child->env->entries);
    if (errno == E2BIG)
        return error_set(err, HUTCH_ERR_TOO_LARGE,
                         "cannot run %s: its arguments and environment are too long", path);
    if (errno == ENOENT)
        return error_set(err, HUTCH_ERR_PROGRAM_NOT_RUNNABLE,
                         "cannot run %s: the interpreter or loader that it names is missing", path);
    error_format(err, errno == ENOMEM ? HUTCH_ERR_BUSY : HUTCH_ERR_PROGRAM_NOT_RUNNABLE, errno,
                 "cannot run %s", path);
    return -1;
}

/* Like a shell, passes over a file that may not be executed, and reports it if none is better. */
static int search_and_execute(const struct child *child, struct error *err)
{
    const char *name = child->command->argv.items[0];
    const char *folders = environment_get(child->env, "PATH") ?: "";
    bool found = false;

    if (strchr(name, '/')) {
        if (access(name, F_OK) == 0 || errno == EACCES)
            return execute(child, name, err);
        error_format(err, HUTCH_ERR_PROGRAM_NOT_FOUND, errno, "cannot run %s", name);
        return -1;
    }
    for (const char *folder = folders; name[0];) {
        size_t size = strcspn(folder, ":");
        char path[PATH_MAX];

        fs_format_path(path, "%.*s%s%s", (int)size, folder, size ? "/" : "", name);
        if (access(path, F_OK) == 0) {
            found = true;
            if (execute(child, path, err) < 0 && err->errnum != EACCES)
                break;
        }
        if (!folder[size])
            break;
        folder += size + 1;
    }
    if (found)
        return -1;
    return error_set(err, HUTCH_ERR_PROGRAM_NOT_FOUND,
                     "no program '%s' is in the guest's PATH (%s)", name, folders);
}

/* Returns only on failure. */
static int become_program(const struct child *child, struct error *err)
{
    const struct user *user = &child->user;
    sigset_t none;

    sigemptyset(&none);
    if (setsid() < 0 || sigprocmask(SIG_SETMASK, &none, NULL) < 0)
        return error_sys(err, "cannot start a session");
    for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++) {
        if (child->stdio[fd] >= 0 && dup2(child->stdio[fd], fd) < 0)
            return error_sys(err, "cannot pass on descriptor %d", fd);
    }
    if (child->command->terminal &&
        (ioctl(STDIN_FILENO, TIOCSCTTY, 0) < 0 || fchown(STDIN_FILENO, user->uid, (gid_t)-1) < 0))
        return error_sys(err, "cannot take over the terminal");
    if (cgroup_join(child->cgroup) < 0)
        return error_sys(err, "cannot join a cgroup");
    if (setgroups(user->group_count, user->groups) < 0 || (user->gid && setgid(user->gid) < 0) ||
        (user->uid && setuid(user->uid) < 0))
        return error_sys(err, "cannot become user %u", user->uid);
    if (!text_equal(child->cwd, "/") && chdir(child->cwd) < 0)
        return error_path(err, "cannot enter the working folder %s", child->cwd);
    return search_and_execute(child, err);
}

static int child_main(void *arg)
{
    struct child *child = arg;

    become_program(child, child->err);
    child->failed = true;
    return EXIT_FAILURE;
}

/* Waits for the end of the pipe, which the child holds for as long as it has our memory. */
static int await_exec(pid_t pid, int pipe_end, struct error *err)
{
    const struct timespec interval = {.tv_nsec = NUDGE_EVERY_MS * 1000000L};
    unsigned nudges = 0;
    sigset_t all;

    /* The child shares errno with us, so no handler may run, and nothing here may fail. */
    sigfillset(&all);
    while (ppoll(&(struct pollfd){pipe_end, POLLIN}, 1, &interval, &all) <= 0) {
        siginfo_t stopped = {0};

        waitid(P_PID, (id_t)pid, &stopped, WSTOPPED | WNOHANG);
        if (stopped.si_pid)
            kill(pid, ++nudges < NUDGES_MAX ? SIGCONT : SIGKILL);
    }
    if (nudges < NUDGES_MAX)
        return 0;
    return error_set(err, HUTCH_ERR_BUSY,
                     "something in the guest keeps new processes from running");
}

pid_t launch(const struct command *command, const struct cgroup *cgroup, const int stdio[3],
             struct error *err)
{
    static _Alignas(max_align_t) char stack[CHILD_STACK_SIZE];
    auto_with(environment_fini) struct environment env = {0};
    struct child child = {command, cgroup, stdio, &env, .err = err};
    const struct hutch_pair defaults[] = {{"HOME", child.user.home}, {"PATH", GUEST_PATH}};
    auto_close int pipe_end = -1;
    int ends[2];
    pid_t pid;

    if (user_find(command->user, &child.user, err) < 0 ||
        (command->from_home ? sandbox_resolve_from(child.user.home, command->cwd, child.cwd, err)
                            : sandbox_resolve(command->cwd, child.cwd, err)) < 0)
        return -1;
    environment_underlay(&env, command->env);
    environment_underlay(&env, sandbox->env);
    environment_underlay(&env, trust_variables());
    environment_underlay(&env, (struct hutch_pairs){defaults, ARRAY_SIZE(defaults)});
    if (command->terminal)
        environment_underlay(&env, (struct hutch_pairs){&(struct hutch_pair){"TERM", "xterm"}, 1});

    if (pipe2(ends, O_CLOEXEC) < 0)
        return error_sys(err, "cannot make a pipe");
    pipe_end = ends[0];
    pid = clone(child_main, stack + sizeof stack, CLONE_VM | SIGCHLD, &child);
    close(ends[1]);
    if (pid < 0)
        return error_sys(err, "cannot start a process");
    if (await_exec(pid, pipe_end, err) < 0)
        return -1;
    return child.failed ? -1 : pid;
}
