/* hutch port: listens on the host's loopback, and gives each connection a tunnel. */
#include "base/mem.h"
#include "base/units.h"
#include "cli/flags.h"
#include "cli/tunnel.h"

#include <netinet/in.h>
#include <signal.h>
#include <stdio.h>
#include <sys/signalfd.h>

#define LISTENERS_MAX 64
/* As many as a sandbox takes. Further ones wait in the kernel's backlog. */
#define TUNNELS_MAX 256

struct listener {
    int fd;
    uint16_t host_port, guest_port;
};

struct forwarder {
    struct hutch *hutch;
    struct hutch_port_connect_params params;
    struct listener listeners[LISTENERS_MAX];
    size_t listener_count;
    struct tunnel tunnels[TUNNELS_MAX];
    int signals;
    bool starved; /* of descriptors, until a tunnel closes */
    int status;   /* not 0 once it is time to stop */
};

/* What poll() is given. */
struct interests {
    struct pollfd daemon, signals, tunnels[TUNNELS_MAX], listeners[LISTENERS_MAX];
};

static struct listener parse_ports(const struct cli *cli, const char *text)
{
    auto_free char *copy = mem_strdup(text);
    char *guest = copy, *host = strsep(&guest, ":");
    uint64_t host_port, guest_port;
    struct error err;

    if (units_count(guest ?: host, 1, UINT16_MAX, &guest_port, &err) < 0 ||
        units_count(host, 0, UINT16_MAX, &host_port, &err) < 0)
        flags_refuse(cli, "'%s' is not [HOSTPORT:]PORT: %s", text, err.message);
    return (struct listener){-1, (uint16_t)host_port, (uint16_t)guest_port};
}

static int start_listening(struct listener *listener)
{
    struct sockaddr_in address = {AF_INET, htons(listener->host_port), {htonl(INADDR_LOOPBACK)}};
    int fd = listener->fd = socket(AF_INET, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);

    if (fd < 0 || setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int)) < 0 ||
        bind(fd, (struct sockaddr *)&address, sizeof address) < 0 || listen(fd, SOMAXCONN) < 0 ||
        getsockname(fd, (struct sockaddr *)&address, &(socklen_t){sizeof address}) < 0)
        return cli_fail("cannot listen on 127.0.0.1:%u: %m", listener->host_port);
    listener->host_port = ntohs(address.sin_port);
    return 0;
}

static struct tunnel *find_closed(struct forwarder *forwarder)
{
    for (size_t i = 0; i < TUNNELS_MAX; i++) {
        if (!forwarder->tunnels[i].hutch)
            return &forwarder->tunnels[i];
    }
    return NULL;
}

static void accept_one(struct forwarder *forwarder, const struct listener *listener)
{
    struct tunnel *tunnel = find_closed(forwarder);
    int fd = tunnel ? accept4(listener->fd, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC) : -1;

    forwarder->params.port = listener->guest_port;
    if (fd >= 0)
        tunnel_open(tunnel, forwarder->hutch, fd, forwarder->params);
    else if (tunnel && (errno == EMFILE || errno == ENFILE))
        forwarder->starved = true;
}

static void retire(struct forwarder *forwarder, struct tunnel *tunnel)
{
    enum hutch_code code = tunnel->err.code;

    /* A reset is the two ends' own affair. */
    if (code && code != HUTCH_ERR_CANCELLED && code != HUTCH_ERR_CONNECTION_RESET &&
        !forwarder->status)
        cli_say("%s", tunnel->err.message);
    if (code == HUTCH_ERR_SANDBOX_NOT_FOUND || code == HUTCH_ERR_DESTROYED ||
        code == HUTCH_ERR_INVALID_ARGUMENT)
        forwarder->status = STATUS_FAILED;
    tunnel_close(tunnel);
    forwarder->starved = false;
}

static void gather(struct forwarder *forwarder, struct interests *interests)
{
    short arrivals = !forwarder->starved && find_closed(forwarder) ? POLLIN : 0;

    interests->daemon = (struct pollfd){hutch_fd(forwarder->hutch), hutch_events(forwarder->hutch)};
    interests->signals = (struct pollfd){forwarder->signals, POLLIN};
    for (size_t i = 0; i < TUNNELS_MAX; i++) {
        const struct tunnel *tunnel = &forwarder->tunnels[i];

        interests->tunnels[i] = tunnel->hutch ? tunnel_interest(tunnel) : (struct pollfd){-1};
    }
    for (size_t i = 0; i < forwarder->listener_count; i++)
        interests->listeners[i] = (struct pollfd){forwarder->listeners[i].fd, arrivals};
}

static void take_turn(struct cli *cli, struct forwarder *forwarder)
{
    struct signalfd_siginfo signal;
    struct interests ready;

    gather(forwarder, &ready);
    if (poll((struct pollfd *)&ready, 2 + TUNNELS_MAX + forwarder->listener_count, -1) < 0 &&
        errno != EINTR) {
        forwarder->status = cli_fail("cannot wait for connections: %m");
        return;
    }
    if (ready.signals.revents && read(forwarder->signals, &signal, sizeof signal) > 0)
        forwarder->status = STATUS_SIGNAL((int)signal.ssi_signo);
    for (size_t i = 0; i < TUNNELS_MAX; i++)
        tunnel_serve(&forwarder->tunnels[i], ready.tunnels[i].revents);
    for (size_t i = 0; i < forwarder->listener_count; i++) {
        if (ready.listeners[i].revents)
            accept_one(forwarder, &forwarder->listeners[i]);
    }
    if (hutch_dispatch(forwarder->hutch) < 0)
        forwarder->status = cli_fail_call(cli);
    for (size_t i = 0; i < TUNNELS_MAX; i++) {
        if (forwarder->tunnels[i].hutch && tunnel_is_over(&forwarder->tunnels[i]))
            retire(forwarder, &forwarder->tunnels[i]);
    }
}

/* Dying of one would close the connections as though they were complete. */
static int catch_signals(void)
{
    sigset_t set;

    sigemptyset(&set);
    sigaddset(&set, SIGINT);
    sigaddset(&set, SIGTERM);
    sigprocmask(SIG_BLOCK, &set, NULL);
    return signalfd(-1, &set, SFD_CLOEXEC);
}

static int forward(struct cli *cli, struct forwarder *forwarder)
{
    auto_result const struct hutch_sandbox *sandbox = NULL;

    if (hutch_sandbox_get(cli->hutch, &(struct hutch_sandbox_ref){cli->argv[0]}, &sandbox) < 0)
        return cli_fail_call(cli);
    forwarder->hutch = cli->hutch;
    forwarder->params.sandbox = sandbox->id; /* its name could pass to another */
    for (size_t i = 0; i < forwarder->listener_count; i++) {
        if (start_listening(&forwarder->listeners[i]) != 0)
            return STATUS_FAILED;
    }
    forwarder->signals = catch_signals();
    if (forwarder->signals < 0)
        return cli_fail("cannot catch signals: %m");
    for (size_t i = 0; i < forwarder->listener_count; i++)
        printf("127.0.0.1:%u -> %u\n", forwarder->listeners[i].host_port,
               forwarder->listeners[i].guest_port);
    fflush(stdout);

    while (!forwarder->status)
        take_turn(cli, forwarder);
    for (size_t i = 0; i < TUNNELS_MAX; i++) {
        if (forwarder->tunnels[i].hutch)
            tunnel_close(&forwarder->tunnels[i]);
    }
    return forwarder->status;
}

int cli_port(struct cli *cli)
{
    /* Calls that are under way point into it until main() closes the handle. */
    static struct forwarder forwarder;
    struct hutch_port_connect_params *params = &forwarder.params;
    const struct flag flags[] = {
        {0, "address", "IP", flag_text, &params->address, "the address that the guest dials"},
        {0, "service", NULL, flag_switch, &params->service, "let it sleep while no bytes flow"},
        {0},
    };

    flags_parse(cli, flags, (struct operands){2, INT_MAX});
    if (cli->argc > 1 + LISTENERS_MAX)
        flags_refuse(cli, "it forwards at most %d ports", LISTENERS_MAX);
    for (int i = 1; i < cli->argc; i++)
        forwarder.listeners[forwarder.listener_count++] = parse_ports(cli, cli->argv[i]);
    return cli_connect(cli) ?: forward(cli, &forwarder);
}
