/* The space.* methods. */
#include "daemon/routes.h"

#include "daemon/server.h"
#include "sandbox/space.h"

static struct space_viewer viewer_of(const struct rpc_call *call)
{
    return (struct space_viewer){client_of(call)->actor, client_is_operator(client_of(call)),
                                 call_due_us(call)};
}

static void answer(void *call, const struct error *err, const void *result)
{
    if (err)
        rpc_fail(call, err);
    else
        rpc_reply(call, result);
}

void daemon_space_usage(struct rpc_call *call, const struct hutch_empty *params)
{
    space_measure(host_of(call), viewer_of(call), answer, call);
}

void daemon_space_prune(struct rpc_call *call, const struct hutch_space_prune_params *params)
{
    space_prune(host_of(call), viewer_of(call), params->dry_run, answer, call);
}
