/*
 * hutch-resolver: asks the upstream DNS servers on the daemon's behalf, so that their replies are
 * parsed with no privilege and no files.
 *
 *     hutch-resolver UID [ADDRESS[:PORT],...]
 *
 * Without a list it uses the host's servers. It cannot read their file again, so the daemon starts
 * another when that changes.
 */
#include "resolver/routes.h"

#include "base/log.h"
#include "base/mem.h"
#include "base/privilege.h"
#include "base/syscalls.h"
#include "base/units.h"
#include "resolver/answer.h"
#include "rpc/channel.h"

#define CARES_NO_DEPRECATED /* what replaces ares_query() is not in Debian 12 */
#include <ares.h>
#include <arpa/nameser.h>

#define TRY_TIMEOUT_MS 1500
#define EDNS_SIZE 1232
#define TICK_S 0.1

/*
 * Each try waits twice as long as the one before. From 1.32, c-ares starts not from our timeout but
 * from the server's usual latency, which for a cache is its floor of 250 ms.
 */
#define ADAPTS_TIMEOUT (ARES_VERSION >= 0x012000)
#define TRIES (ADAPTS_TIMEOUT ? 5 : 2)
#define TRY_TIMEOUT_MAX_MS 2500

struct query {
    struct rpc_call *call;
    bool ipv6;
    char name[];
};

static struct {
    struct ev_loop *loop;
    struct channel daemon;
    ares_channel ares;
    struct map watchers; /* by descriptor */
    ev_timer tick;
    unsigned pending;
} resolver;

/* clang-format off */
static const struct syscall_rule rules[] = {
    ALLOW(brk), ALLOW(munmap), ALLOW(mremap), ALLOW(madvise), ALLOW(mmap), ALLOW(futex),
    ALLOW(getrandom), ALLOW(getpid), ALLOW(clock_gettime), ALLOW(gettimeofday), ALLOW(exit_group),
    ALLOW(rt_sigreturn), ALLOW(rt_sigprocmask), ALLOW(restart_syscall),
    ALLOW(epoll_ctl), ALLOW(epoll_wait), ALLOW(epoll_pwait),
    ALLOW(read), ALLOW(write), ALLOW(writev), ALLOW(close), ALLOW(fcntl),
    ALLOW_WHEN(socket, 0, UINT32_MAX, AF_INET), ALLOW_WHEN(socket, 0, UINT32_MAX, AF_INET6),
    ALLOW(connect), ALLOW(getsockname), ALLOW(setsockopt), ALLOW(sendto), ALLOW(recvfrom),
    ALLOW(recvmsg),
};
/* clang-format on */

static void on_answered(void *arg, int status, int timeouts, unsigned char *message, int size)
{
    auto_free struct query *query = arg;
    struct answer answer = {0};
    struct error err;

    resolver.pending--;
    if (status == ARES_ENOTFOUND)
        rpc_refuse(query->call, HUTCH_ERR_NOT_FOUND, "there is no such name");
    else if (status != ARES_SUCCESS && status != ARES_ENODATA)
        rpc_refuse(query->call, HUTCH_ERR_UNAVAILABLE, "the lookup failed: %s",
                   ares_strerror(status));
    else if (status == ARES_SUCCESS &&
             answer_read(&answer, query->name, query->ipv6, message, (size_t)size, &err) < 0)
        rpc_fail(query->call, &err);
    else
        rpc_reply(query->call,
                  &(struct inner_resolver_lookup_result){
                      {answer.addresses, answer.count * sizeof(struct address)}, answer.ttl_s});
}

void on_resolver_lookup(struct rpc_call *call, const struct inner_resolver_lookup_params *params)
{
    size_t size = strlen(params->name) + 1;
    struct query *query = mem_zalloc(sizeof *query + size);

    query->call = call;
    query->ipv6 = params->ipv6;
    memcpy(query->name, params->name, size);
    resolver.pending++;
    ev_timer_start(resolver.loop, &resolver.tick);
    ares_query(resolver.ares, params->name, ns_c_in, params->ipv6 ? ns_t_aaaa : ns_t_a, on_answered,
               query);
}

static void on_tick(struct ev_loop *loop, ev_timer *watcher, int events)
{
    if (resolver.pending > 0)
        ares_process_fd(resolver.ares, ARES_SOCKET_BAD, ARES_SOCKET_BAD);
    else
        ev_timer_stop(loop, watcher);
}

static void on_ready(struct ev_loop *loop, ev_io *watcher, int events)
{
    ares_process_fd(resolver.ares, events & EV_READ ? watcher->fd : ARES_SOCKET_BAD,
                    events & EV_WRITE ? watcher->fd : ARES_SOCKET_BAD);
}

static void on_interest(void *arg, int fd, int readable, int writable)
{
    ev_io *watcher = map_take(&resolver.watchers, map_value(fd)) ?: mem_new(ev_io);

    ev_io_stop(resolver.loop, watcher);
    if (!readable && !writable) {
        free(watcher);
        return;
    }
    ev_io_init(watcher, on_ready, fd, (readable ? EV_READ : 0) | (writable ? EV_WRITE : 0));
    ev_io_start(resolver.loop, watcher);
    map_put(&resolver.watchers, map_value(fd), watcher);
}

static void on_daemon_lost(struct channel *channel, const struct error *err)
{
    _exit(0);
}

static int open_ares(const char *servers, struct error *err)
{
    struct ares_options options = {
        .flags = ARES_FLAG_NOSEARCH | ARES_FLAG_NOALIASES | ARES_FLAG_EDNS,
        .timeout = TRY_TIMEOUT_MS,
        .tries = TRIES,
        .ednspsz = EDNS_SIZE,
        .sock_state_cb = on_interest,
    };
    int given = ARES_OPT_FLAGS | ARES_OPT_TIMEOUTMS | ARES_OPT_TRIES | ARES_OPT_EDNSPSZ |
                ARES_OPT_SOCK_STATE_CB;
    int status;

#if ADAPTS_TIMEOUT
    options.maxtimeout = TRY_TIMEOUT_MAX_MS;
    given |= ARES_OPT_MAXTIMEOUTMS;
#endif
    status = ares_init_options(&resolver.ares, &options, given);
    if (status == ARES_SUCCESS && servers)
        status = ares_set_servers_ports_csv(resolver.ares, servers);
    if (status != ARES_SUCCESS)
        return error_set(err, HUTCH_ERR_INTERNAL, "c-ares: %s", ares_strerror(status));
    return 0;
}

static int start(int argc, char **argv, struct error *err)
{
    auto_buf struct buf filter = {0};
    uint64_t uid;

    if (argc < 2 || units_count(argv[1], 1, UINT32_MAX - 1, &uid, err) < 0)
        return error_set(err, HUTCH_ERR_INVALID_ARGUMENT, "only hutchd should run this");
    resolver.loop = ev_loop_new(EVBACKEND_EPOLL | EVFLAG_NOENV);
    if (!resolver.loop)
        return error_sys(err, "cannot make an event loop");
    ev_timer_init(&resolver.tick, on_tick, TICK_S, TICK_S);
    channel_open(&resolver.daemon, resolver.loop, CHANNEL_HELPER_FD, &resolver_service);
    resolver.daemon.on_lost = on_daemon_lost;

    if (open_ares(argv[2], err) < 0 ||
        syscalls_compile(rules, ARRAY_SIZE(rules), &filter, err) < 0 ||
        privilege_leave_files(err) < 0 || privilege_drop((uid_t)uid, err) < 0 ||
        syscalls_restrict(&filter, err) < 0)
        return -1;
    close(STDERR_FILENO); /* it is the daemon's log */
    return 0;
}

int main(int argc, char **argv)
{
    struct error err;

    if (start(argc, argv, &err) < 0) {
        log_error("the resolver cannot start", "error", err.message);
        _exit(1);
    }
    ev_run(resolver.loop, 0);
    _exit(0);
}
