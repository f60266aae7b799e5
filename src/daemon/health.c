#include "daemon/health.h"

#include "daemon/operations.h"
#include "daemon/routes.h"
#include "rpc/encode.h"
#include "store/trail.h"

#define STUCK_AFTER_MS 30000

/* Capacity is sampled by a worker each second, which makes that job their heartbeat. */
static bool are_workers_stuck(const struct host *host)
{
    return host->capacity.sampling && ev_now(host->loop) - host->capacity.round_began >
                                          engine_seconds(&host->engine, STUCK_AFTER_MS);
}

struct health health_assess(struct host *host)
{
    const struct {
        bool present;
        const char *message;
    } found[TROUBLES] = {
        [HUTCH_TROUBLE_DISK] = {capacity_lacks(&host->capacity, RESOURCE_DISK),
                                "free disk space is down to the reserve"},
        [HUTCH_TROUBLE_MEMORY] = {capacity_lacks(&host->capacity, RESOURCE_MEMORY),
                                  "free memory is down to the reserve"},
        [HUTCH_TROUBLE_DATABASE] = {store_is_failing(host->store),
                                    "the database cannot be written"},
        [HUTCH_TROUBLE_EVENTS] = {host->events.failing, "events are not being saved"},
        [HUTCH_TROUBLE_AUDIT] = {trail_is_failing(host->events.trail),
                                 "the audit file cannot be written"},
        [HUTCH_TROUBLE_NURSERY] = {!helper_is_well(&host->egress.nursery),
                                   "the process that starts gates has died"},
        [HUTCH_TROUBLE_RESOLVER] = {!helper_is_well(&host->egress.resolver),
                                    "the process that looks up names has died"},
        [HUTCH_TROUBLE_WORKERS] = {are_workers_stuck(host),
                                   "the worker threads are stuck, or far behind"},
    };
    struct health health = {HUTCH_HEALTH_SERVING};

    for (size_t i = 0; i < TROUBLES; i++) {
        if (found[i].present) {
            health.troubles[i] = found[i].message;
            health.status = HUTCH_HEALTH_DEGRADED;
        }
    }
    if (host->draining)
        health.status = HUTCH_HEALTH_DRAINING;
    return health;
}

const char *health_describe(const struct health *health, struct buf *text)
{
    const char *separator = ": ";

    buf_printf(text, "%s", rpc_enum_name(&rpc_enum_health, health->status));
    for (size_t i = 0; i < TROUBLES; i++) {
        if (health->troubles[i]) {
            buf_printf(text, "%s%s", separator, health->troubles[i]);
            separator = "; ";
        }
    }
    return buf_text(text);
}

void daemon_daemon_health(struct rpc_call *call, const struct hutch_empty *params)
{
    struct health health = health_assess(host_of(call));
    struct hutch_drain drain = drain_report(&operations_of(call)->drain);
    struct hutch_health_problem problems[TROUBLES];
    const struct hutch_health_problem *items[TROUBLES];
    struct hutch_daemon_health_result result = {health.status, {items}};

    for (size_t i = 0; i < TROUBLES; i++) {
        problems[i] = (struct hutch_health_problem){i, health.troubles[i]};
        if (health.troubles[i])
            items[result.problems.count++] = &problems[i];
    }
    if (drain.draining && client_is_operator(client_of(call)))
        result.drain = &drain;
    rpc_reply(call, &result);
}
