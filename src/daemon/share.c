#include "daemon/share.h"

#include "base/mem.h"

#define SETTING(member) offsetof(struct config, member)

static const struct {
    const char *what;
    size_t limit, setting; /* one or the other */
} kinds[SHARES] = {
    [SHARE_CONNECTIONS] = {"connections (daemon.clients)", .setting = SETTING(clients)},
    [SHARE_BUFFERS] = {"bytes in buffers", 256 * MiB},
    [SHARE_WAITING] = {"bytes of calls waiting for their sandboxes", 64 * MiB},
    [SHARE_PORTS] = {"descriptors for ports", 2048},
    [SHARE_IMPORTS] = {"imports under way (images.imports)",
                       .setting = SETTING(settings.images.at_once)},
    [SHARE_TRANSFERS] = {"archives on their way (archives.transfers)",
                         .setting = SETTING(settings.archives.at_once)},
    [SHARE_SURVEYS] = {"surveys of the disk under way", 8},
    [SHARE_QUERIES] = {"queries under way", 2048},
};

static const struct {
    const struct rpc_method *method;
    enum share share;
} needs[] = {
    {&rpc_method_image_import, SHARE_IMPORTS},      {&rpc_method_snapshot_import, SHARE_TRANSFERS},
    {&rpc_method_snapshot_export, SHARE_TRANSFERS}, {&rpc_method_space_usage, SHARE_SURVEYS},
    {&rpc_method_space_prune, SHARE_SURVEYS},       {&rpc_method_event_read, SHARE_QUERIES},
    {&rpc_method_sandbox_stats, SHARE_QUERIES},     {&rpc_method_snapshot_key, SHARE_QUERIES},
    {&rpc_method_tenant_get, SHARE_QUERIES},        {&rpc_method_image_get, SHARE_QUERIES},
    {&rpc_method_image_list, SHARE_QUERIES},        {&rpc_method_image_tag, SHARE_QUERIES},
    {&rpc_method_image_delete, SHARE_QUERIES},
};

void shares_init(struct shares *shares, const struct config *config)
{
    *shares = (struct shares){config, {shares, .holds = 1}, {shares, .holds = 1}};
}

static struct account *account_new(struct account *above)
{
    struct account *account = mem_new(struct account);

    *account = (struct account){above->shares, above};
    above->holds++;
    return account;
}

struct account *account_open(struct shares *shares, const char *tenant)
{
    struct account *above =
        tenant ? map_get(&shares->by_tenant, map_text(tenant)) : &shares->operators;
    struct account *account;

    if (tenant && !above) {
        above = account_new(&shares->all);
        above->tenant = mem_strdup(tenant);
        map_put(&shares->by_tenant, map_text(tenant), above);
    }
    account = account_new(above);
    account->holds = 1;
    return account;
}

void account_release(struct account *account)
{
    while (account && --account->holds == 0) {
        auto_free struct account *spent = account;
        struct map *by_tenant = &spent->shares->by_tenant;

        if (spent->tenant && map_take(by_tenant, map_text(spent->tenant)) && by_tenant->count == 0)
            map_fini(by_tenant);
        free(spent->tenant);
        account = spent->above;
    }
}

bool account_is_under(const struct account *account, const struct account *above)
{
    while (account && account != above)
        account = account->above;
    return account != NULL;
}

static bool is_connection(const struct account *account)
{
    return account->above && !account->tenant;
}

static size_t limit_of(const struct account *account, enum share share)
{
    const char *config = (const char *)account->shares->config;
    size_t limit = kinds[share].limit ?: *(const uint32_t *)(config + kinds[share].setting);

    if (account == &account->shares->all)
        return 2 * limit;
    return is_connection(account) ? (limit + 1) / 2 : limit;
}

const struct account *account_short(const struct account *account, enum share share, size_t more)
{
    while (account && account->used[share] + more <= limit_of(account, share))
        account = account->above;
    return account;
}

int lease_take(struct lease *lease, struct account *account, enum share share, size_t amount,
               struct error *err)
{
    const struct account *full = account_short(account, share, amount);

    if (full)
        return error_set(err, HUTCH_ERR_BUSY, "%s may have only %zu %s",
                         full == &account->shares->all ? "all tenants together"
                         : is_connection(full)         ? "one connection"
                                                       : "one tenant",
                         limit_of(full, share), kinds[share].what);
    lease_impose(lease, account, share, amount);
    return 0;
}

void lease_impose(struct lease *lease, struct account *account, enum share share, size_t amount)
{
    account->holds++;
    lease_end(lease);
    *lease = (struct lease){account, share, amount};
    for (; account; account = account->above)
        account->used[share] += amount;
}

void lease_end(struct lease *lease)
{
    for (struct account *account = lease->account; account; account = account->above)
        account->used[lease->share] -= lease->amount;
    account_release(take_ptr(lease->account));
    lease->amount = 0;
}

static void on_answered(void *lease)
{
    lease_end(lease);
    free(lease);
}

int lease_for_call(struct rpc_call *call, struct account *account, struct error *err)
{
    for (size_t i = 0; i < ARRAY_SIZE(needs); i++) {
        if (needs[i].method == call->method) {
            call->toll = mem_new(struct lease);
            call->on_answered = on_answered;
            return lease_take(call->toll, account, needs[i].share, 1, err);
        }
    }
    return 0;
}
