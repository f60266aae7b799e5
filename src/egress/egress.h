/*
 * One sandbox's way out, as the daemon holds it.
 *
 *     guest --> slot (eBPF) --> gate --> socket that the daemon connected --> server
 *                  ^              | resolve, recall, dial, certify
 *                  | pins, rules  v
 *                  `---------- egress --> resolver
 *
 * The slot lets a new connection reach the gate only if an address rule or a pin covers it. The
 * gate reads the guest's bytes, so it is not believed: whatever it asks for is judged here again,
 * and it can connect to nothing by itself. When the rules change, the slot, the pins and the open
 * flows are put right from here, at once; only what lies inside a connection has to wait for the
 * gate.
 *
 * If the slot cannot be told something, the sandbox is held to a policy that allows nothing, until
 * its rules are next set.
 */
#pragma once

#include "egress/flow.h"
#include "egress/host.h"
#include "egress/parcel.h"
#include "egress/pins.h"
#include "egress/report.h"
#include "egress/warden.h"

struct egress {
    /* The owner sets these before egress_start(). They must outlast it. */
    struct egress_host *host;
    struct slot *slot;
    const char *sandbox, *machine_folder;
    struct actor actor;
    uid_t gate_uid;
    const struct authority *authority; /* the one that the guest trusts, or NULL */
    const struct vault *vault;
    const struct stored_grant_list *grants; /* until egress_set_grants() */
    /* Runs a little after pins have come or gone. */
    void (*on_pins_changed)(struct egress *egress);
    /* Runs once for each gate that has gone of its own accord. */
    bool (*gate_ran_out_of_memory)(struct egress *egress);
    void *owner;

    struct ev_loop *loop;
    const struct policy *policy; /* the one in force */
    struct pins pins;
    struct flows flows;
    struct warden warden;
    struct reporter reporter;
    struct list receipts; /* see parcel.c */
    struct bucket lookups, certificates;
    struct list queries; /* see lookup.c */
    unsigned queries_pending;
    ev_timer pins_settled;
    ev_idle stopped; /* never started, only fed */
};

/* It begins by allowing nothing. */
void egress_start(struct egress *egress);

/* Kills the gate, and resets every flow. */
void egress_stop(struct egress *egress);

/*
 * Puts rules in force. They must last until the next call, even if this one fails. To know that the
 * gate has acted on them too, follow it with warden_await().
 */
int egress_set_policy(struct egress *egress, const struct policy *policy, struct error *err);

/* The same for grants, and for a change to their secrets. The rules have been marked with them. */
void egress_set_grants(struct egress *egress, const struct stored_grant_list *grants);

/* Adds a pin, if the rules allow its name. */
int egress_pin(struct egress *egress, const char *name, uint32_t address, ev_tstamp current_until,
               struct error *err);

struct hutch_traffic egress_traffic(const struct egress *egress);

/* For this folder: verdicts on what a gate asks for, whose names may be any text. */
struct verdict egress_judge_lookup(const struct egress *egress, const char *name);
struct verdict egress_judge_name(const struct egress *egress, const char *name, uint16_t port);
struct verdict egress_judge_flow(const struct egress *egress, const char *name,
                                 const struct address *address, uint16_t port, bool udp);

/* Whose gate made a call. Only for a call that is not stale. */
static inline struct egress *egress_of(const struct rpc_call *call)
{
    return container_of(call->peer, struct egress, warden.channel.peer);
}
