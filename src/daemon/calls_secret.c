/* The secret.* and grant.* methods. */
#include "daemon/routes.h"

#include "base/mem.h"
#include "base/text.h"
#include "daemon/server.h"
#include "rpc/value.h"
#include "sandbox/row.h"

#define PAGE_SIZE_MAX 100
#define SHORT_VALUE_SIZE 8

/* A call whose change has been made. It is answered once the database and every gate have it. */
struct change {
    struct rpc_call *call;
    void *result;
    size_t awaited;
    struct store_waiter saved;
    struct error unsaved;
};

struct gate_wait {
    struct warden_waiter waiter;
    struct change *change;
};

static void count_down(struct change *change)
{
    if (--change->awaited > 0)
        return;
    if (change->unsaved.code)
        rpc_refuse(change->call, change->unsaved.code,
                   "the change is in force, but could not be saved yet: %s",
                   change->unsaved.message);
    else
        rpc_reply(change->call, change->result);
    rpc_value_free(change->result);
    free(change);
}

static void on_saved(struct store_waiter *waiter, const struct error *err)
{
    struct change *change = container_of(waiter, struct change, saved);

    if (err)
        change->unsaved = *err;
    count_down(change);
}

static void on_gate_settled(struct warden_waiter *waiter)
{
    auto_free struct gate_wait *wait = container_of(waiter, struct gate_wait, waiter);

    count_down(wait->change);
}

/* It lasts at least until the loop next runs. */
static struct change *change_new(struct rpc_call *call, const void *result)
{
    struct change *change = mem_new(struct change);

    *change = (struct change){call, rpc_value_copy(call->method->result, result), 1, {on_saved}};
    store_wait(host_of(call)->store, &change->saved);
    return change;
}

/* After grants_apply(). */
static void settle(struct change *change, struct sandbox *sandbox)
{
    struct gate_wait *wait = mem_new(struct gate_wait);

    sandbox_save(sandbox);
    *wait = (struct gate_wait){{on_gate_settled}, change};
    if (sandbox->egress && warden_await(&sandbox->egress->warden, &wait->waiter))
        change->awaited++;
    else
        free(wait);
}

/* Answers the call when every sandbox that has been granted the secret has it as it is now. */
static void spread(struct rpc_call *call, const char *name, const void *result)
{
    struct change *change = change_new(call, result);

    list_each (sandbox, &host_of(call)->sandboxes.all, struct sandbox, node) {
        if (text_equal(sandbox->info->tenant, client_of(call)->actor.tenant) &&
            grants_find(sandbox->grants, name)) {
            grants_apply(sandbox, sandbox->grants);
            settle(change, sandbox);
        }
    }
}

static void report_set(struct host *host, struct actor actor, const struct hutch_secret *secret)
{
    auto_buf struct buf bound = {0};

    events_emit(&host->events, "secret.set", actor, NULL, "secret", secret->name, "rules",
                events_join(&bound, secret->binding->rules), "storage",
                secret->memory_only ? "memory" : "disk", "expires_ms",
                secret->expires_ms ? log_number(secret->expires_ms) : NULL);
}

void daemon_secret_set(struct rpc_call *call, const struct hutch_secret_set_params *params)
{
    static const char *const too_short[] = {
        "the value is so short that masking may damage replies that hold the same bytes by chance"};
    struct host *host = host_of(call);
    struct actor actor = client_of(call)->actor;
    struct hutch_secret info;
    struct error err;
    const struct secret *secret = vault_set(&host->vault, actor, params, &err);

    if (!secret) {
        rpc_fail(call, &err);
        return;
    }
    info = secret_describe(secret);
    if (params->value.size < SHORT_VALUE_SIZE)
        info.warnings = (struct hutch_strings){too_short, ARRAY_SIZE(too_short)};
    report_set(host, actor, &info);
    spread(call, params->name, &info);
}

void daemon_secret_delete(struct rpc_call *call, const struct hutch_secret_delete_params *params)
{
    struct host *host = host_of(call);
    struct actor actor = client_of(call)->actor;
    struct error err;

    if (vault_delete(&host->vault, actor.tenant, params->name, &err) < 0) {
        rpc_fail(call, &err);
        return;
    }
    events_emit(&host->events, "secret.deleted", actor, NULL, "secret", params->name);
    spread(call, params->name, NULL);
}

void daemon_secret_list(struct rpc_call *call, const struct hutch_secret_list_params *params)
{
    struct hutch_secret secrets[PAGE_SIZE_MAX];
    const struct hutch_secret *items[PAGE_SIZE_MAX];
    struct hutch_secret_list_result page = {.secrets = {items}};
    size_t count = 0;

    list_each (secret, &host_of(call)->vault.secrets, struct secret, node) {
        if (!text_equal(secret->label->tenant, client_of(call)->actor.tenant) ||
            (params->cursor && strcmp(secret->label->name, params->cursor) <= 0))
            continue;
        if (count == PAGE_SIZE_MAX) {
            page.next = secrets[count - 1].name;
            break;
        }
        secrets[count] = secret_describe(secret);
        items[count] = &secrets[count];
        page.secrets.count = ++count;
    }
    rpc_reply(call, &page);
}

static struct hutch_grants *describe_grants(const struct sandbox *sandbox)
{
    struct hutch_grant grants[GRANTS_MAX];
    const struct hutch_grant *items[GRANTS_MAX];
    auto_buf struct buf scratch = {0};
    struct hutch_grants described = {{items},
                                     grants_warnings(sandbox, (struct hutch_strings){0}, &scratch)};

    each_grant (grant, sandbox->grants) {
        size_t at = described.grants.count++;

        grants[at] = (struct hutch_grant){grant->secret, grant->env, grant->placeholder};
        items[at] = &grants[at];
    }
    return rpc_value_copy(&rpc_type_grants, &described);
}

void daemon_grant_get(struct rpc_call *call, const struct hutch_sandbox_ref *params)
{
    struct sandbox *sandbox = call_find_sandbox(call, params->sandbox);
    auto_value struct hutch_grants *result = sandbox ? describe_grants(sandbox) : NULL;

    if (result)
        rpc_reply(call, result);
}

void daemon_grant_set(struct rpc_call *call, const struct hutch_grant_set_params *params)
{
    struct sandbox *sandbox = call_find_sandbox(call, params->sandbox);
    auto_value struct stored_grant_list *grants = NULL;
    auto_value struct hutch_grants *result = NULL;
    struct error err;

    if (!sandbox)
        return;
    if (sandbox_check_alive(sandbox, &err) < 0 ||
        !(grants = grants_parse(params->secrets, sandbox->grants, &err))) {
        rpc_fail(call, &err);
        return;
    }
    grants_apply(sandbox, grants);
    grants_announce(sandbox, client_of(call)->actor.caller);
    result = describe_grants(sandbox);
    settle(change_new(call, result), sandbox);
}
