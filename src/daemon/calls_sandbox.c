/* The sandbox.* methods. */
#include "daemon/routes.h"

#include "base/log.h"
#include "base/mem.h"
#include "base/text.h"
#include "daemon/listing.h"
#include "daemon/server.h"
#include "sandbox/create.h"
#include "sandbox/ending.h"

/* A call that waits for a sandbox to start, or to go. */
struct wait {
    struct sandbox_waiter waiter;
    struct rpc_call *call;
    struct sandbox *sandbox;
};

struct sandbox *call_find_sandbox(struct rpc_call *call, const char *id_or_name)
{
    struct sandbox *sandbox =
        registry_find(&host_of(call)->sandboxes, client_of(call)->actor.tenant, id_or_name);
    struct error err;

    if (!sandbox) {
        registry_miss(id_or_name, &err);
        rpc_fail(call, &err);
    }
    return sandbox;
}

static void answer_create(struct rpc_call *call, const struct sandbox *sandbox)
{
    struct hutch_sandbox info = *sandbox->info;
    auto_buf struct buf scratch = {0};

    info.warnings = grants_warnings(sandbox, sandbox->policy->warnings, &scratch);
    rpc_reply(call, &info);
}

static void on_waited(struct sandbox_waiter *waiter, struct sandbox *sandbox,
                      const struct error *err)
{
    auto_free struct wait *wait = container_of(waiter, struct wait, waiter);

    if (err)
        rpc_fail(wait->call, err);
    else if (wait->call->method == &rpc_method_sandbox_create)
        answer_create(wait->call, sandbox);
    else
        rpc_reply(wait->call, NULL);
}

static void wait_for(struct rpc_call *call, struct sandbox *sandbox, struct list *waiters)
{
    struct wait *wait = call->arg = mem_new(struct wait);

    *wait = (struct wait){{on_waited}, call, sandbox};
    list_append(waiters, &wait->waiter.node);
}

static void on_given_up(struct sandbox_waiter *waiter, struct sandbox *sandbox,
                        const struct error *err)
{
    auto_free struct wait *wait = container_of(waiter, struct wait, waiter);

    rpc_refuse(wait->call, HUTCH_ERR_CANCELLED, "the create was cancelled");
}

static void on_create_cancelled(struct rpc_call *call)
{
    struct wait *wait = call->arg;
    struct sandbox *sandbox = wait->sandbox;
    /* A caller that gave a key and lost its connection will be back for the answer. */
    bool may_return = !call->peer && sandbox->row->idempotency_key;

    list_remove(&wait->waiter.node);
    if (!list_empty(&sandbox->started) || may_return) {
        on_given_up(&wait->waiter, sandbox, NULL);
        return;
    }
    /* The answer waits until nothing is left, so that the name is free for another try. */
    wait->waiter.done = on_given_up;
    list_append(&sandbox->gone, &wait->waiter.node);
    sandbox_destroy(sandbox, sandbox->info->caller, "cancelled");
}

void daemon_sandbox_create(struct rpc_call *call, const struct hutch_sandbox_create_params *params)
{
    struct client *client = client_of(call);
    struct error err;
    struct sandbox *sandbox =
        sandbox_create(host_of(call), client->actor, params, call_due_us(call), &err);

    if (!sandbox) {
        rpc_fail(call, &err);
        return;
    }
    if (params->ephemeral && !list_linked(&sandbox->owner_node))
        list_append(&client->ephemeral, &sandbox->owner_node);
    if (sandbox->info->state != HUTCH_STATE_CREATING) {
        answer_create(call, sandbox);
        return;
    }
    wait_for(call, sandbox, &sandbox->started);
    call->on_cancel = on_create_cancelled;
}

void daemon_sandbox_get(struct rpc_call *call, const struct hutch_sandbox_ref *params)
{
    struct sandbox *sandbox = call_find_sandbox(call, params->sandbox);

    if (sandbox)
        rpc_reply(call, sandbox->info);
}

void daemon_sandbox_destroy(struct rpc_call *call, const struct hutch_sandbox_ref *params)
{
    struct sandbox *sandbox = call_find_sandbox(call, params->sandbox);

    if (!sandbox)
        return;
    wait_for(call, sandbox, &sandbox->gone);
    sandbox_destroy(sandbox, client_of(call)->actor.caller, "requested");
}

void daemon_sandbox_logs(struct rpc_call *call, const struct hutch_sandbox_ref *params)
{
    struct host *host = host_of(call);
    const char *tenant = client_of(call)->actor.tenant;
    struct sandbox *sandbox = registry_find(&host->sandboxes, tenant, params->sandbox);
    const struct hutch_logs *kept = postmortems_find(&host->postmortems, tenant, params->sandbox);

    if (sandbox) {
        struct hutch_logs logs = sandbox_logs(sandbox);

        rpc_reply(call, &logs);
    } else if (kept) {
        rpc_reply(call, kept);
    } else {
        rpc_refuse(call, HUTCH_ERR_SANDBOX_NOT_FOUND, "there is no sandbox '%s', and no log of one",
                   params->sandbox);
    }
}

static bool matches(const struct hutch_sandbox *info, const char *tenant,
                    const struct hutch_sandbox_list_params *filter)
{
    return text_equal(info->tenant, tenant) && listing_has_labels(info->labels, filter->labels) &&
           (!filter->state || filter->state == info->state) &&
           (!filter->image || reference_equal(filter->image, info->image));
}

void daemon_sandbox_list(struct rpc_call *call, const struct hutch_sandbox_list_params *params)
{
    const struct registry *registry = &host_of(call)->sandboxes;
    size_t limit = params->limit ?: LISTING_PAGE_DEFAULT;
    auto_free const struct hutch_sandbox **items = mem_resize(NULL, limit, sizeof(void *));
    struct hutch_sandbox_list_result page = {.sandboxes = {items}};
    __auto_type step = params->newest_first ? registry_before : registry_after;
    uint64_t cursor = 0;
    char next[24];

    if (listing_read_cursor(call, params->cursor, &cursor) < 0)
        return;
    for (struct sandbox *sandbox = step(registry, cursor); sandbox && !page.next;
         sandbox = step(registry, sandbox->row->order)) {
        if (!matches(sandbox->info, client_of(call)->actor.tenant, params))
            continue;
        if (page.sandboxes.count == limit) {
            page.next = log_format_number(next, cursor);
        } else {
            items[page.sandboxes.count++] = sandbox->info;
            cursor = sandbox->row->order;
        }
    }
    rpc_reply(call, &page);
}
