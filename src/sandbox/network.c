#include "sandbox/network.h"

#include "base/log.h"
#include "base/mem.h"
#include "policy/ceiling.h"
#include "policy/explain.h"
#include "sandbox/row.h"

static struct policy *parse(const struct host *host, struct hutch_strings allow,
                            struct hutch_strings deny, struct error *err)
{
    struct policy *policy = policy_parse(allow, deny, err);

    if (policy)
        policy_warn_of_refused(policy, host->settings->network.opened);
    return policy;
}

struct policy *network_parse_policy(const struct host *host, const char *tenant,
                                    struct hutch_strings allow, struct hutch_strings deny,
                                    struct error *err)
{
    const struct policy *ceiling = tenancy_ceiling(host->settings->tenancy, tenant);
    struct policy *policy = parse(host, allow, deny, err);

    for (size_t i = deny.count; policy && i < policy->count; i++) {
        if (ceiling_holds(ceiling, &policy->rules[i]))
            continue;
        (void)error_set(err, HUTCH_ERR_PERMISSION_DENIED,
                        "allow rule '%.200s' is more than the operator lets tenant '%s' grant; see "
                        "'hutch tenant'",
                        policy->rules[i].text, tenant);
        policy_free(take_ptr(policy));
    }
    return policy;
}

struct policy *network_load_policy(const struct host *host, const struct stored_sandbox_row *row)
{
    struct error err;
    struct policy *policy = parse(host, row->allow, row->deny, &err);

    if (policy)
        return policy;
    log_error("rules not restored", "sandbox", row->sandbox->id, "error", err.message);
    return policy_parse((struct hutch_strings){0}, (struct hutch_strings){0}, &err);
}

static void on_pins_changed(struct egress *egress)
{
    sandbox_save(egress->owner);
}

static bool gate_ran_out_of_memory(struct egress *egress)
{
    struct sandbox *sandbox = egress->owner;

    return vmm_gate_ran_out_of_memory(&sandbox->machine->vmm);
}

/* A guest may be holding on to addresses that it was given before. */
static int restore_pins(struct sandbox *sandbox, const struct stored_heritage *heritage,
                        struct error *err)
{
    for (size_t i = 0; heritage && i < heritage->pins.count; i++) {
        const struct stored_pin *pin = heritage->pins.items[i];

        if (egress_pin(sandbox->egress, pin->name, pin->address, 0, err) < 0)
            return -1;
    }
    return 0;
}

int network_start(struct sandbox *sandbox, const struct stored_heritage *heritage,
                  struct error *err)
{
    struct egress_host *host = &sandbox->host->egress;
    struct machine *machine = sandbox->machine;

    sandbox->egress = mem_new(struct egress);
    *sandbox->egress = (struct egress){
        .host = host,
        .slot = &machine->slot,
        .sandbox = sandbox->info->id,
        .machine_folder = machine->vmm.folder,
        .actor = {sandbox->info->tenant, CALLER_GUEST},
        .gate_uid = vmm_gate_uid(&machine->vmm),
        .authority = authorities_find(&host->authorities, machine->authority),
        .vault = &sandbox->host->vault,
        .grants = sandbox->grants,
        .on_pins_changed = on_pins_changed,
        .gate_ran_out_of_memory = gate_ran_out_of_memory,
        .owner = sandbox,
    };
    egress_start(sandbox->egress);
    return egress_set_policy(sandbox->egress, sandbox->policy, err)
               ?: restore_pins(sandbox, heritage, err);
}

void network_stop(struct sandbox *sandbox)
{
    if (sandbox->egress)
        egress_stop(sandbox->egress);
    free(take_ptr(sandbox->egress));
}

void network_list_pins(const struct sandbox *sandbox, struct stored_heritage *heritage,
                       struct buf *scratch)
{
    size_t count = sandbox->egress ? sandbox->egress->pins.count : 0;
    struct stored_pin *pins = (void *)buf_reserve(scratch, count * (sizeof *pins + sizeof(void *)));
    const struct stored_pin **items = (void *)(pins + count);

    for (size_t i = 0; i < count; i++) {
        const struct pin *pin = &sandbox->egress->pins.items[i];

        pins[i] = (struct stored_pin){pin->name, pin->address};
        items[i] = &pins[i];
    }
    heritage->pins.items = count ? items : NULL;
    heritage->pins.count = count;
}

void network_announce(const struct sandbox *sandbox, const char *caller)
{
    auto_buf struct buf allow = {0}, deny = {0};

    events_emit(&sandbox->host->events, "policy.changed",
                ((struct actor){sandbox->info->tenant, caller}), sandbox->info->id, "allow",
                events_join(&allow, sandbox->policy->allow), "deny",
                events_join(&deny, sandbox->policy->deny));
}

int network_set_policy(struct sandbox *sandbox, struct policy *policy, const char *caller,
                       struct error *err)
{
    struct policy *old = sandbox->policy;
    int result;

    sandbox->policy = policy;
    grants_mark(sandbox->grants, policy);
    network_announce(sandbox, caller);
    result = sandbox->egress ? egress_set_policy(sandbox->egress, policy, err) : 0;
    policy_free(old);
    sandbox_save(sandbox);
    return result;
}

static void review_ceiling(struct sandbox *sandbox)
{
    const struct host *host = sandbox->host;
    const struct policy *ceiling = tenancy_ceiling(host->settings->tenancy, sandbox->info->tenant);
    const struct policy *policy = sandbox->policy;
    const char *kept[POLICY_RULES_MAX];
    struct hutch_strings allow = {kept};
    struct error err;

    for (size_t i = policy->deny.count; i < policy->count; i++) {
        if (ceiling_holds(ceiling, &policy->rules[i]))
            kept[allow.count++] = policy->rules[i].text;
        else
            log_warn("rule over the ceiling removed", "sandbox", sandbox->info->id, "rule",
                     policy->rules[i].text);
    }
    /* Fewer of the same rules always parse. A failure to enforce them has cut it off, and said so.
     */
    if (allow.count < policy->allow.count)
        network_set_policy(sandbox, parse(host, allow, policy->deny, &err), CALLER_DAEMON, &err);
}

void network_review_ceilings(struct host *host)
{
    list_each (sandbox, &host->sandboxes.all, struct sandbox, node)
        review_ceiling(sandbox);
}
