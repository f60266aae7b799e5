/* Everything that one daemon's sandboxes share. */
#pragma once

#include "image/boot.h"
#include "net/net.h"
#include "sandbox/capacity.h"
#include "sandbox/pool.h"
#include "sandbox/postmortem.h"
#include "sandbox/registry.h"
#include "sandbox/settings.h"
#include "sandbox/snapshots.h"
#include "sandbox/template.h"
#include "store/events.h"

/* The caller in what the daemon does of its own accord. */
#define CALLER_DAEMON "daemon"
/* And in what a guest does on the network. */
#define CALLER_GUEST "guest"

struct host {
    const struct settings *settings;
    struct ev_loop *loop;
    struct engine engine;
    struct store *store;
    struct events events;
    struct workers *meter_reader;
    struct workers *clerks; /* for callers' questions, which then hold up no sandbox */
    struct vault vault;
    struct boot_files boot;
    struct vmm_host vmm;
    struct net *net;
    struct egress_host egress;
    uid_t resolver_uid;

    struct tenants tenants;
    struct capacity capacity;
    struct templates templates;
    struct snapshots snapshots;
    struct pools pools;
    struct registry sandboxes;
    struct postmortems postmortems;

    /* Restores take turns, so that a burst finishes its first sandboxes first. */
    unsigned restores_allowed;
    struct list restores_waiting;

    struct timings timings;
    struct histogram creates[HUTCH_SOURCE_BOOT + 1];

    bool draining; /* see host_drain() */
    bool stopping, keeping;
};

/*
 * Opens the state folder, which the caller has locked; picks a back end; adopts the sandboxes that
 * an earlier daemon left, and clears away the rest. It blocks, and runs the loop.
 */
struct host *host_open(struct ev_loop *loop, const struct settings *settings, struct error *err);

/*
 * Only picks a back end, and returns a host that is good for nothing but reading `vmm` and
 * host_free(). It fails with `already_exists` if an earlier daemon has left machines.
 */
struct host *host_probe(struct ev_loop *loop, const struct settings *settings, struct error *err);

/* A place in a queue: that of one who comes now, with so many of its own ahead of it. */
uint64_t host_due_us(const struct host *host, size_t ahead);

/* Follows a change of the settings from what they were `before`. */
void host_reconfigure(struct host *host, const struct settings *before);

/*
 * While it drains, a host admits no machine: none for a create, for a pool, or for a sandbox that
 * is suspended. Those that it has admitted go on.
 */
void host_drain(struct host *host, bool draining);
int host_check_open(const struct host *host, struct error *err);

/*
 * Begins to let go of everything. Sandboxes that are not ephemeral are left for the next daemon if
 * `keep` is set, or they are suspended. Calls that are under way are answered as the loop goes on.
 */
void host_stop(struct host *host, bool keep);

/* After host_stop(): runs the loop until all is quiet. */
void host_settle(struct host *host);

void host_free(struct host *host);
