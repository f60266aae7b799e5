/* The policy.* methods, and ca.rotate. */
#include "daemon/routes.h"

#include "base/mem.h"
#include "daemon/server.h"
#include "policy/explain.h"
#include "rpc/value.h"
#include "sandbox/sandbox.h"

#include <stdio.h>

#define auto_policy auto_with(policy_release)

/* A policy.set that waits for the gate, and then for the database. */
struct change {
    struct rpc_call *call;
    struct store *store;
    struct hutch_policy *result; /* NULL if it failed */
    struct error err;
    struct warden_waiter enforced;
    struct store_waiter stored;
};

struct rotation {
    struct job job;
    struct rpc_call *call;
    struct host *host;
    struct authority *authority;
    char tenant[TENANT_SIZE], caller[CALLER_SIZE]; /* the client may have gone by the end */
};

static void policy_release(struct policy **policy)
{
    policy_free(*policy);
}

static struct hutch_policy *describe(const struct sandbox *sandbox)
{
    const struct policy *policy = sandbox->policy;
    auto_buf struct buf scratch = {0};
    struct hutch_policy described = {policy->allow, policy->deny,
                                     grants_warnings(sandbox, policy->warnings, &scratch)};
    struct hutch_traffic traffic;

    if (sandbox->egress) {
        traffic = egress_traffic(sandbox->egress);
        described.traffic = &traffic;
    }
    return rpc_value_copy(&rpc_type_policy, &described);
}

void daemon_policy_get(struct rpc_call *call, const struct hutch_sandbox_ref *params)
{
    struct sandbox *sandbox = call_find_sandbox(call, params->sandbox);
    auto_value struct hutch_policy *result = sandbox ? describe(sandbox) : NULL;

    if (result)
        rpc_reply(call, result);
}

static void on_stored(struct store_waiter *waiter, const struct error *err)
{
    auto_free struct change *change = container_of(waiter, struct change, stored);
    auto_value struct hutch_policy *result = change->result;

    if (!result)
        rpc_fail(change->call, &change->err);
    else if (err)
        rpc_refuse(change->call, err->code,
                   "the rules are in force, but could not be saved yet: %s", err->message);
    else
        rpc_reply(change->call, result);
}

static void on_enforced(struct warden_waiter *waiter)
{
    struct change *change = container_of(waiter, struct change, enforced);

    store_wait(change->store, &change->stored);
}

void daemon_policy_set(struct rpc_call *call, const struct hutch_policy_set_params *params)
{
    struct sandbox *sandbox = call_find_sandbox(call, params->sandbox);
    struct policy *policy;
    struct change *change;
    struct error err;

    if (!sandbox)
        return;
    if (sandbox_check_alive(sandbox, &err) < 0 ||
        !(policy = network_parse_policy(host_of(call), client_of(call)->actor.tenant, params->allow,
                                        params->deny, &err))) {
        rpc_fail(call, &err);
        return;
    }
    change = mem_new(struct change);
    change->call = call;
    change->store = host_of(call)->store;
    change->enforced.done = on_enforced;
    change->stored.done = on_stored;
    if (network_set_policy(sandbox, policy, client_of(call)->actor.caller, &change->err) == 0)
        change->result = describe(sandbox);
    if (!sandbox->egress || !warden_await(&sandbox->egress->warden, &change->enforced))
        on_enforced(&change->enforced);
}

static void explain(struct rpc_call *call, const struct policy *policy,
                    const struct hutch_policy_check_params *params)
{
    auto_buf struct buf reason = {0};
    struct verdict verdict;
    struct error err;

    if (policy_explain(policy, host_of(call)->settings->network.opened, params->target,
                       params->method, &verdict, &reason, &err) < 0)
        rpc_fail(call, &err);
    else
        rpc_reply(call, &(struct hutch_policy_check_result){verdict.access, verdict_rule(verdict),
                                                            buf_text(&reason), policy->warnings});
}

void daemon_policy_check(struct rpc_call *call, const struct hutch_policy_check_params *params)
{
    auto_policy struct policy *given = NULL;
    const struct sandbox *sandbox;
    struct error err;

    if (params->sandbox && params->allow.count + params->deny.count > 0) {
        rpc_refuse(call, HUTCH_ERR_INVALID_ARGUMENT, "give a sandbox or rules, not both");
    } else if (params->sandbox) {
        if ((sandbox = call_find_sandbox(call, params->sandbox)))
            explain(call, sandbox->policy, params);
    } else if ((given = network_parse_policy(host_of(call), client_of(call)->actor.tenant,
                                             params->allow, params->deny, &err))) {
        explain(call, given, params);
    } else {
        rpc_fail(call, &err);
    }
}

static int make_authority(struct job *job, struct error *err)
{
    struct rotation *rotation = container_of(job, struct rotation, job);

    rotation->authority = authority_create(&rotation->host->egress.authorities, err);
    return rotation->authority ? 0 : -1;
}

static void on_authority_made(struct job *job, const struct error *err)
{
    auto_free struct rotation *rotation = container_of(job, struct rotation, job);
    struct authority *made = rotation->authority;
    struct host *host = rotation->host;

    host->egress.authorities.changing = false;
    if (err) {
        rpc_fail(rotation->call, err);
        return;
    }
    authorities_add(&host->egress.authorities, made);
    pools_renew(&host->pools);
    events_emit(&host->events, "ca.rotated", ((struct actor){rotation->tenant, rotation->caller}),
                NULL, "id", made->id);
    rpc_reply(rotation->call, &(struct hutch_ca_rotate_result){made->id, made->pem});
}

void daemon_ca_rotate(struct rpc_call *call, const struct hutch_empty *params)
{
    struct host *host = host_of(call);
    const struct actor *actor = &client_of(call)->actor;
    struct rotation *rotation;

    if (host->egress.authorities.changing) {
        rpc_refuse(call, HUTCH_ERR_BUSY, "another rotation is under way");
        return;
    }
    host->egress.authorities.changing = true;
    rotation = mem_new(struct rotation);
    *rotation = (struct rotation){{.run = make_authority, .done = on_authority_made}, call, host};
    snprintf(rotation->tenant, sizeof rotation->tenant, "%s", actor->tenant);
    snprintf(rotation->caller, sizeof rotation->caller, "%s", actor->caller);
    workers_submit(host->engine.workers, &rotation->job);
}
