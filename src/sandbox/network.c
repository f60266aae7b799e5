#include "sandbox/network.h"

#include "base/log.h"
#include "base/mem.h"
#include "policy/explain.h"
#include "sandbox/create.h"

struct policy *network_parse_policy(const struct host *host, struct hutch_strings allow,
                                    struct hutch_strings deny, struct error *err)
{
    struct policy *policy = policy_parse(allow, deny, err);

    if (policy)
        policy_warn_of_refused(policy, host->settings->network.opened);
    return policy;
}

struct policy *network_load_policy(const struct host *host, const struct stored_sandbox_row *row)
{
    struct error err;
    struct policy *policy = network_parse_policy(host, row->allow, row->deny, &err);

    if (policy)
        return policy;
    log_error("rules not restored", "sandbox", row->sandbox->id, "error", err.message);
    return policy_parse((struct hutch_strings){0}, (struct hutch_strings){0}, &err);
}

static void on_pins_changed(struct egress *egress)
{
    struct sandbox *sandbox = egress->owner;

    if (sandbox->info->state == HUTCH_STATE_RUNNING)
        sandbox_save(sandbox);
}

static bool gate_ran_out_of_memory(struct egress *egress)
{
    struct sandbox *sandbox = egress->owner;

    return vmm_gate_ran_out_of_memory(&sandbox->machine->vmm);
}

/* A guest may be holding on to addresses that an earlier daemon gave it. */
static int restore_pins(struct sandbox *sandbox, struct error *err)
{
    const struct stored_sandbox_row *row = sandbox->row;

    for (size_t i = 0; i < row->pins.count; i++) {
        const struct stored_pin *pin = row->pins.items[i];

        if (egress_pin(sandbox->egress, pin->name, pin->address, 0, err) < 0)
            return -1;
    }
    return 0;
}

int network_start(struct sandbox *sandbox, struct error *err)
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
        .authority = authorities_find(&host->authorities, sandbox->row->authority),
        .vault = &sandbox->host->vault,
        .grants = sandbox->grants,
        .on_pins_changed = on_pins_changed,
        .gate_ran_out_of_memory = gate_ran_out_of_memory,
        .owner = sandbox,
    };
    egress_start(sandbox->egress);
    return egress_set_policy(sandbox->egress, sandbox->policy, err) ?: restore_pins(sandbox, err);
}

void network_stop(struct sandbox *sandbox)
{
    if (sandbox->egress)
        egress_stop(sandbox->egress);
    free(take_ptr(sandbox->egress));
}

void network_record(const struct sandbox *sandbox, struct stored_sandbox_row *row,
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
    row->allow = sandbox->policy->allow;
    row->deny = sandbox->policy->deny;
    row->grants = sandbox->grants;
    row->pins.items = items;
    row->pins.count = count;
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
    result = egress_set_policy(sandbox->egress, policy, err);
    policy_free(old);
    sandbox_save(sandbox);
    return result;
}
