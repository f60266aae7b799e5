/*
 * The agent's listener and both ends of the link, over a guest's vsock loopback. It prints what
 * becomes of each caller.
 *
 *     vsock-link local|host CALLERS
 *
 * Every caller on the loopback has the local CID. So `local` admits that one, and `host` is the
 * agent's own rule. Each caller starts once the one before it has been answered.
 */
#include "agent/listener.h"
#include "base/text.h"

#include <err.h>
#include <fcntl.h>
#include <linux/vm_sockets.h>
#include <stdio.h>

#define PORT 2024
#define CALLERS_MAX 3

static struct caller {
    struct link link;
    unsigned dials;
} callers[CALLERS_MAX];
static size_t caller_count;
static size_t events_left;

static const struct sockaddr_vm address = {
    .svm_family = AF_VSOCK,
    .svm_cid = VMADDR_CID_LOCAL,
    .svm_port = PORT,
};

static bool is_local(const struct sockaddr_storage *peer)
{
    return peer->ss_family == AF_VSOCK &&
           ((const struct sockaddr_vm *)peer)->svm_cid == VMADDR_CID_LOCAL;
}

static void tell(const struct caller *caller, const char *event)
{
    printf("%td %s\n", caller - callers + 1, event);
    if (--events_left == 0)
        ev_break(EV_DEFAULT, EVBREAK_ALL);
}

/* A link dials again only when it has lost its connection. */
static int dial(struct link *link)
{
    struct caller *caller = container_of(link, struct caller, link);
    int fd;

    if (++caller->dials == 2)
        tell(caller, "dropped");
    if (caller->dials > 1)
        return -1;
    fd = socket(AF_VSOCK, SOCK_STREAM, 0);
    if (fd < 0 || connect(fd, (const struct sockaddr *)&address, sizeof address) < 0 ||
        fcntl(fd, F_SETFL, O_NONBLOCK) < 0)
        err(1, "cannot dial");
    return fd;
}

static void start(struct caller *caller);

static void on_pong(void *arg, const struct error *why, const void *result)
{
    struct caller *caller = arg;

    tell(caller, why ? why->message : "answered");
    if (caller + 1 < callers + caller_count)
        start(caller + 1);
}

static void start(struct caller *caller)
{
    static const struct link_hooks hooks = {.dial = dial};
    struct error why;

    link_init(&caller->link, EV_DEFAULT, &hooks, NULL);
    if (rpc_request(&caller->link.peer, &rpc_method_ping, NULL, on_pong, caller, NULL, &why) < 0)
        errx(1, "%s", why.message);
    link_connect(&caller->link);
}

static void serve_ping(struct rpc_call *call, const void *params)
{
    rpc_reply(call, NULL);
}

int main(int argc, char **argv)
{
    static const struct rpc_route route = {&rpc_method_ping, serve_ping};
    static const struct rpc_service service = {&route, 1};
    static const struct link_hooks hooks;
    static struct listener listener;
    static struct link guest;
    int fd = socket(AF_VSOCK, SOCK_STREAM | SOCK_NONBLOCK, 0);

    caller_count = argc == 3 ? strtoul(argv[2], NULL, 10) : 0;
    if (caller_count < 1 || caller_count > CALLERS_MAX)
        errx(2, "expected local or host, and from 1 to %d callers", CALLERS_MAX);
    if (fd < 0 || bind(fd, (const struct sockaddr *)&address, sizeof address) < 0 ||
        listen(fd, CALLERS_MAX) < 0)
        err(1, "cannot listen");

    link_init(&guest, EV_DEFAULT, &hooks, &service);
    listener_start(&listener, &guest, fd,
                   text_equal(argv[1], "local") ? is_local : listener_is_vsock_host);
    events_left = 2 * caller_count - 1;
    start(callers);
    ev_run(EV_DEFAULT, 0);
    return 0;
}
