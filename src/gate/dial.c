#include "gate/dial.h"

#include "base/mem.h"
#include "gate/gate.h"

#include <assert.h>

struct dial {
    uint32_t request;
    dial_fn *done; /* NULL once it is cancelled */
    void *arg;
};

static void on_reply(void *arg, const struct error *err, const void *result)
{
    auto_free struct dial *dial = arg;
    uint32_t flow = err ? 0 : ((const struct inner_egress_dial_result *)result)->flow;
    int fd = err ? -1 : channel_take_fd(&gate.daemon);

    assert(err || fd >= 0);
    if (dial->done)
        dial->done(dial->arg, fd, flow, err);
    else if (!err)
        gate_hang_up(fd, (struct inner_egress_hang_up_params){.flow = flow, .abort = true});
}

struct dial *dial_start(const struct inner_egress_dial_params *params, dial_fn *done, void *arg,
                        struct error *err)
{
    auto_free struct dial *dial = mem_new(struct dial);

    *dial = (struct dial){.done = done, .arg = arg};
    if (rpc_request(&gate.daemon.peer, &rpc_method_egress_dial, params, on_reply, dial,
                    &dial->request, err) < 0)
        return NULL;
    return take_ptr(dial);
}

/* The reply is still awaited: a socket that is left in the queue would go to the next dial. */
void dial_cancel(struct dial *dial)
{
    if (!dial)
        return;
    dial->done = NULL;
    rpc_cancel(&gate.daemon.peer, dial->request);
}
