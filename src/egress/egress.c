#include "egress/egress.h"

#include "base/log.h"
#include "base/text.h"
#include "egress/lookup.h"

#include <netinet/in.h>

#define PINS_SETTLE_S 1.0

/* Verdicts. */

static struct verdict denied(const char *reason)
{
    return (struct verdict){HUTCH_ACCESS_DENIED, .reason = reason};
}

struct verdict egress_judge_lookup(const struct egress *egress, const char *name)
{
    char canonical[NAME_SIZE];

    if (!name_normalize(name, strlen(name), canonical) || !text_equal(name, canonical))
        return denied("it is not a host name");
    return policy_lookup(egress->policy, name);
}

struct verdict egress_judge_name(const struct egress *egress, const char *name, uint16_t port)
{
    struct verdict verdict = egress_judge_lookup(egress, name);

    return verdict_allows(verdict) ? policy_connect(egress->policy, name, port) : verdict;
}

struct verdict egress_judge_flow(const struct egress *egress, const char *name,
                                 const struct address *address, uint16_t port, bool udp)
{
    struct verdict verdict = policy_address(egress->policy, address, port, udp);

    if (!name || (!verdict_allows(verdict) && verdict.rule))
        return verdict;
    return udp ? denied("UDP goes by address") : egress_judge_name(egress, name, port);
}

/* The slot. */

static void on_denial(struct slot *slot, const struct slot_denial *denial)
{
    struct egress *egress = slot->owner;
    struct address address = address_from_ipv4(denial->address);
    bool udp = denial->protocol == IPPROTO_UDP;
    struct verdict verdict = policy_address(egress->policy, &address, denial->port, udp);
    const char *refusal = address_refusal(&address, egress->host->settings->opened);
    struct inner_egress_denied_params event = {
        .layer = denial->reason ? "packet"
                 : udp          ? "udp"
                                : "tcp",
        .reason = denial->reason ?: refusal ?: verdict.reason ?: "no rule allowed it",
        .rule = denial->reason || verdict_allows(verdict) ? NULL : verdict_rule(verdict),
        .address = denial->address,
        .port = denial->port,
        .skipped = denial->skipped,
    };

    pins_names(&egress->pins, denial->address, &event.name, 1);
    report_denial(egress, event);
}

static void enforce(struct egress *egress)
{
    flows_review(egress);
    warden_tell(&egress->warden);
}

static void on_stopped(struct ev_loop *loop, ev_idle *watcher, int events)
{
    enforce(container_of(watcher, struct egress, stopped));
}

/* Whatever the slot still passes, the daemon now dials nothing. */
static int fail_closed(struct egress *egress, struct error *err)
{
    log_error("traffic stopped", "sandbox", egress->sandbox, "error", err->message);
    report(egress, "net.failed", "part", "slot", "error", err->message);
    egress->policy = egress->host->nothing;
    slot_set_rules(egress->slot, NULL, &(struct error){0});
    /* Not at once: one of the flows may be what has called. */
    ev_feed_event(egress->loop, &egress->stopped, EV_IDLE);
    return error_wrap(err, "the sandbox has no network until its rules are set again");
}

int egress_set_policy(struct egress *egress, const struct policy *policy, struct error *err)
{
    int result =
        slot_set_rules(egress->slot, policy, err) ?: pins_review(&egress->pins, policy, err);

    egress->policy = policy;
    if (result < 0)
        fail_closed(egress, err);
    ev_clear_pending(egress->loop, &egress->stopped);
    enforce(egress);
    return result;
}

void egress_set_grants(struct egress *egress, const struct stored_grant_list *grants)
{
    egress->grants = grants;
    enforce(egress);
}

int egress_pin(struct egress *egress, const char *name, uint32_t address, ev_tstamp current_until,
               struct error *err)
{
    uint64_t changes = egress->pins.changes;

    if (!verdict_allows(egress_judge_lookup(egress, name)))
        return 0;
    if (pins_add(&egress->pins, egress->policy, name, address, current_until, err) < 0)
        return fail_closed(egress, err);
    if (egress->pins.changes != changes && !ev_is_active(&egress->pins_settled)) {
        ev_timer_set(&egress->pins_settled, PINS_SETTLE_S, 0);
        ev_timer_start(egress->loop, &egress->pins_settled);
    }
    return 0;
}

static void on_pins_settled(struct ev_loop *loop, ev_timer *watcher, int events)
{
    struct egress *egress = container_of(watcher, struct egress, pins_settled);

    egress->on_pins_changed(egress);
}

/* Life cycle. */

void egress_start(struct egress *egress)
{
    egress->loop = egress->host->engine->loop;
    egress->policy = egress->host->nothing;
    egress->pins = (struct pins){egress->slot, egress->host->settings->pins};
    list_init(&egress->flows.all);
    list_init(&egress->queries);
    list_init(&egress->receipts);
    ev_init(&egress->pins_settled, on_pins_settled);
    ev_idle_init(&egress->stopped, on_stopped);
    reporter_init(&egress->reporter);
    warden_init(&egress->warden);
    egress->slot->on_denial = on_denial;
    egress->slot->owner = egress;
    slot_watch(egress->slot);
}

void egress_stop(struct egress *egress)
{
    warden_fini(&egress->warden);
    lookups_forget(egress);
    reporter_fini(&egress->reporter);
    slot_unwatch(egress->slot);
    ev_timer_stop(egress->loop, &egress->pins_settled);
    ev_clear_pending(egress->loop, &egress->stopped);
    map_fini(&egress->flows.by_id);
    pins_fini(&egress->pins);
}

struct hutch_traffic egress_traffic(const struct egress *egress)
{
    struct slot_counters counters = slot_read_counters(egress->slot);

    return (struct hutch_traffic){
        .sent_bytes = counters.sent_bytes,
        .received_bytes = counters.received_bytes,
        .refused_packets = counters.refused_packets,
        .flows = (uint32_t)egress->flows.by_id.count,
        .pins = (uint32_t)egress->pins.count,
    };
}
