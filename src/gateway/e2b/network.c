#include "gateway/e2b/network.h"

#include "base/mem.h"
#include "base/text.h"

#define ALL_TRAFFIC "0.0.0.0/0"
#define PUBLIC "public"

static bool has_rule(struct hutch_strings rules, const char *rule)
{
    for (size_t i = 0; i < rules.count; i++) {
        if (text_equal(rules.items[i], rule))
            return true;
    }
    return false;
}

/* "Everything" is as much as the tenant may have. */
static void on_tenant(void *arg, const struct hutch_error *error, const struct hutch_tenant *tenant)
{
    static const char *const everything[] = {PUBLIC};
    struct errand *errand = arg;
    struct network *network = errand->state;

    if (errand_has_failed(errand, error))
        return;
    network->allow = tenant->egress ? tenant->egress->allow : (struct hutch_strings){everything, 1};
    network->then(errand);
}

/* An allow beats those. E2B cannot deny a name, so that keeps hutch's meaning. */
static void drop_addresses(struct errand *errand, struct hutch_strings *rules)
{
    const char **kept = errand_keep(errand, mem_resize(NULL, rules->count, sizeof *kept));
    size_t count = 0;

    for (size_t i = 0; i < rules->count; i++) {
        if (rules->items[i][strspn(rules->items[i], "0123456789./")])
            kept[count++] = rules->items[i];
    }
    *rules = (struct hutch_strings){kept, count};
}

void network_translate(struct errand *errand, route_fn *then)
{
    struct network *network = errand->state;
    bool allows_all = has_rule(network->allow, ALL_TRAFFIC);
    bool denies_all = !network->has_internet || has_rule(network->deny, ALL_TRAFFIC);

    network->then = then;
    if (allows_all || denies_all)
        drop_addresses(errand, &network->deny);
    if (denies_all && !allows_all)
        then(errand);
    else if (network->allow.count > 0 && !allows_all)
        errand_refuse(errand, FAULT_INVALID,
                      "'allowOut' closes nothing by itself; put " ALL_TRAFFIC " in 'denyOut'");
    else
        errand_await(errand, hutch_tenant_get_async(errand->hutch, NULL, on_tenant, errand));
}

static json_t *list_of(struct hutch_strings rules)
{
    json_t *list = json_array();

    for (size_t i = 0; i < rules.count; i++)
        json_array_append_new(list, json_text(rules.items[i]));
    return list;
}

json_t *network_describe(const struct hutch_policy *policy)
{
    json_t *denied = list_of(policy->deny);

    if (has_rule(policy->allow, PUBLIC))
        return json_pack("{s:[], s:o}", "allowOut", "denyOut", denied);
    json_array_append_new(denied, json_string(ALL_TRAFFIC));
    return json_pack("{s:o, s:o}", "allowOut", list_of(policy->allow), "denyOut", denied);
}
