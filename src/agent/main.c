/* hutch-agent: PID 1 of every guest. One thread and one loop, libev's default. */
#include "agent/boot.h"
#include "agent/cgroup.h"
#include "agent/memory.h"
#include "agent/process.h"
#include "agent/routes.h"
#include "agent/sandbox.h"
#include "agent/transport.h"

#include <stdio.h>
#include <sys/reboot.h>
#include <termios.h>

void agent_ping(struct rpc_call *call, const struct hutch_empty *params)
{
    rpc_reply(call, NULL);
}

static int start(struct error *err)
{
    if (boot(err) < 0 || sandbox_init(err) < 0)
        return -1;
    if (!ev_default_loop(EVBACKEND_EPOLL | EVFLAG_SIGNALFD | EVFLAG_NOENV))
        return error_sys(err, "cannot make the event loop");
    memory_plan();
    if (cgroups_init(err) < 0 || processes_init(err) < 0)
        return -1;
    return transport_start(&agent_service, err);
}

int main(void)
{
    struct error err;

    if (getpid() != 1) {
        fputs("hutch-agent: this is a guest's init program; hutchd starts it there\n", stderr);
        return 2;
    }
    /*
     * No signal needs a handler: the kernel drops those that PID 1 leaves at their default, SIGPIPE
     * among them. It also never picks PID 1 when memory runs out. Children inherit neither.
     */
    if (start(&err) == 0) {
        ev_run(EV_DEFAULT, 0);
        (void)error_set(&err, HUTCH_ERR_INTERNAL, "the event loop has ended");
    }
    fprintf(stderr, "hutch-agent: %s\n", err.message);
    tcdrain(STDERR_FILENO);
    reboot(RB_AUTOBOOT);
    return 1;
}
