/*
 * hutch-gate: the only way out of a sandbox.
 *
 * This process is the nursery (nursery.h). It does once whatever is slow, and forks a gate for each
 * sandbox that sends a packet. A gate parses what a hostile guest writes, so it is not trusted
 * either: it has no files and no network, cannot make or redirect a socket (confine.c, filter.c),
 * and the daemon judges again whatever it asks for. It is one thread around one loop.
 *
 * The kernel hands it every connection and datagram that the slot's eBPF program lets through, each
 * with its original destination (serve.c):
 *
 *     DNS        dns.c: the daemon looks up an allowed name, and pins the addresses to it
 *     other UDP  udp.c: a socket from the daemon for each flow
 *     other TCP  triage.c asks which names the address was given out for, and if that does not
 *                settle it, looks at the first bytes. By what route.c makes of them, the flow is
 *                refused, or relayed as it is (relay.c), or has its TLS ended with a certificate
 *                from the daemon (leaf.c) and every request judged (inspect.h)
 *
 * Each of those is a flow, which has one owner at a time. When the rules change, every owner judges
 * its flow again before the daemon gets its reply. conn.c carries all TCP, and meter.c paces it.
 *
 * The daemon reports lookups and flows, since it makes them. A gate reports only what it refuses.
 */
#include "base/log.h"
#include "base/mem.h"
#include "gate/confine.h"
#include "gate/hello.h"
#include "gate/serve.h"
#include "gate/tls.h"
#include "nursery/routes.h"
#include "rpc/channel.h"
#include "vmm/cgroup.h"

#include <fcntl.h>
#include <malloc.h>
#include <sys/pidfd.h>
#include <sys/wait.h>

/* A busy connection frees its buffers after every read. They should not go back to the kernel. */
#define HEAP_SLACK (1 * MiB)

struct child {
    ev_child watcher;
    char *folder;
};

static struct channel daemon_channel;

static void on_child_ended(struct ev_loop *loop, ev_child *watcher, int events)
{
    struct child *child = container_of(watcher, struct child, watcher);
    int status = watcher->rstatus;

    /* SIGKILL is how the daemon ends one. */
    if (WIFSIGNALED(status) && WTERMSIG(status) != SIGKILL)
        log_error("a gate has crashed", "folder", child->folder, "signal",
                  sigabbrev_np(WTERMSIG(status)));
    else if (WIFEXITED(status) && WEXITSTATUS(status) != 0)
        log_error("a gate has failed", "folder", child->folder, "status",
                  log_number(WEXITSTATUS(status)));
    ev_child_stop(loop, watcher);
    free(child->folder);
    free(child);
}

/* Returns a pidfd, or -1. */
static int spawn(const struct inner_nursery_spawn_params *params, const int fds[GATE_FDS],
                 struct error *err)
{
    struct child *child;
    bool joined;
    pid_t pid;
    int pidfd;

    if (fds[GATE_FDS - 1] < 0)
        return error_set(err, HUTCH_ERR_INVALID_ARGUMENT, "a gate needs %d descriptors", GATE_FDS);
    pid = cgroup_fork(params->folder, &joined);
    if (pid == 0)
        serve_sandbox(params, fds, joined);
    if (pid < 0)
        return error_sys(err, "cannot fork a gate");

    child = mem_new(struct child);
    child->folder = mem_strdup(params->folder);
    ev_child_init(&child->watcher, on_child_ended, pid, 0);
    ev_child_start(daemon_channel.loop, &child->watcher);

    pidfd = pidfd_open(pid, 0);
    if (pidfd < 0) {
        (void)error_sys(err, "cannot watch a gate");
        kill(pid, SIGKILL);
    }
    return pidfd;
}

void on_nursery_ping(struct rpc_call *call, const struct hutch_empty *params)
{
    rpc_reply(call, NULL);
}

void on_nursery_spawn(struct rpc_call *call, const struct inner_nursery_spawn_params *params)
{
    int fds[GATE_FDS], pidfd;
    struct error err;

    for (int i = 0; i < GATE_FDS; i++)
        fds[i] = channel_take_fd(&daemon_channel);
    pidfd = spawn(params, fds, &err);
    for (int i = 0; i < GATE_FDS; i++)
        fd_close(&fds[i]);

    if (pidfd < 0) {
        rpc_fail(call, &err);
        return;
    }
    channel_give_fd(&daemon_channel, pidfd);
    rpc_reply(call, NULL);
}

static void on_daemon_lost(struct channel *channel, const struct error *err)
{
    _exit(EXIT_SUCCESS);
}

static int run(const char *extra_roots, struct error *err)
{
    struct ev_loop *loop;

    if (fcntl(CHANNEL_HELPER_FD, F_SETFL, O_NONBLOCK) < 0)
        return error_set(err, HUTCH_ERR_INVALID_ARGUMENT, "hutch-gate is for hutchd to start");
    signal(SIGPIPE, SIG_IGN);
    mallopt(M_MMAP_THRESHOLD, HEAP_SLACK);
    mallopt(M_TRIM_THRESHOLD, HEAP_SLACK);

    hello_prepare();
    if (tls_prepare(extra_roots, err) < 0 || confine_prepare(err) < 0)
        return -1;
    loop = ev_default_loop(EVFLAG_NOENV);
    if (!loop)
        return error_sys(err, "cannot make an event loop");

    channel_open(&daemon_channel, loop, CHANNEL_HELPER_FD, &nursery_service);
    daemon_channel.on_lost = on_daemon_lost;
    daemon_channel.takes_fds = true;
    ev_run(loop, 0);
    return 0;
}

int main(int argc, char **argv)
{
    struct error err;

    if (run(argc > 1 ? argv[1] : NULL, &err) < 0)
        log_error("cannot start the gates' nursery", "error", err.message);
    _exit(EXIT_FAILURE);
}
