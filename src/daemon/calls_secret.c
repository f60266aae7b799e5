/* The secret.* methods. */
#include "daemon/routes.h"

#include "base/mem.h"
#include "base/text.h"
#include "daemon/server.h"
#include "rpc/value.h"

#define PAGE_SIZE_MAX 100
#define SHORT_VALUE_SIZE 8

/* A call whose change has been made, and whose reply waits until that holds everywhere. */
struct change {
    struct rpc_call *call;
    void *result;
    struct store_waiter saved;
};

static void on_saved(struct store_waiter *waiter, const struct error *err)
{
    auto_free struct change *change = container_of(waiter, struct change, saved);

    if (err)
        rpc_refuse(change->call, err->code, "the change holds only until the daemon stops: %s",
                   err->message);
    else
        rpc_reply(change->call, change->result);
    rpc_value_free(change->result);
}

static void reply_when_settled(struct rpc_call *call, const void *result)
{
    struct change *change = mem_new(struct change);

    change->call = call;
    change->result = rpc_value_copy(call->method->result, result);
    change->saved.done = on_saved;
    store_wait(host_of(call)->store, &change->saved);
}

static void report_set(struct host *host, struct actor actor, const struct hutch_secret *secret)
{
    const struct hutch_strings *rules = &secret->binding->rules;
    auto_buf struct buf bound = {0};

    for (size_t i = 0; i < rules->count; i++)
        buf_printf(&bound, "%s%s", i ? "\n" : "", rules->items[i]);
    events_emit(&host->events, "secret.set", actor, NULL, "secret", secret->name, "rules",
                buf_text(&bound), "storage", secret->memory_only ? "memory" : "disk", "expires_ms",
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
    reply_when_settled(call, &info);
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
    reply_when_settled(call, NULL);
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
