#include "egress/report.h"

#include "base/log.h"
#include "base/text.h"
#include "egress/egress.h"
#include "egress/routes.h"

#define DENIED "net.denied"
#define SUMMARY_S 1.0

static const struct rate allowed_rate = {.per_s = 50, .burst = 500};
static const struct rate denied_rate = {.per_s = 10, .burst = 100};
static const struct rate used_rate = {.per_s = 100, .burst = 1000};

const char *const denial_layers[DENIAL_LAYERS] = {
    "packet", "dns", "tcp", "udp", "tls", "certificate", "http", "other",
};

static void count_denials(struct egress *egress, const char *layer, uint64_t count)
{
    size_t at = 0;

    while (at < DENIAL_LAYERS - 1 && !text_equal(denial_layers[at], layer))
        at++;
    egress->host->denials[at] += count;
}

/* The timer runs until a whole period has had nothing to count. */
static void summarize(struct reporter *reporter)
{
    struct egress *egress = container_of(reporter, struct egress, reporter);
    uint64_t packets = slot_take_skipped(egress->slot), count = reporter->suppressed + packets;

    count_denials(egress, "packet", packets);
    reporter->suppressed = 0;
    if (count > 0)
        events_emit(egress->host->events, "net.suppressed", egress->actor, egress->sandbox, "count",
                    log_number(count));
    else
        ev_timer_stop(egress->loop, &reporter->summary);
}

static void on_summary(struct ev_loop *loop, ev_timer *watcher, int events)
{
    summarize(container_of(watcher, struct reporter, summary));
}

static void suppress(struct egress *egress, uint64_t count)
{
    if (!ev_is_active(&egress->reporter.summary))
        ev_timer_again(egress->loop, &egress->reporter.summary);
    egress->reporter.suppressed += count;
}

void reporter_init(struct reporter *reporter)
{
    ev_timer_init(&reporter->summary, on_summary, SUMMARY_S, SUMMARY_S);
}

void reporter_fini(struct reporter *reporter)
{
    summarize(reporter);
    ev_timer_stop(container_of(reporter, struct egress, reporter)->loop, &reporter->summary);
}

static bool may_store(struct egress *egress, const char *kind)
{
    if (text_equal(kind, DENIED))
        return bucket_take(&egress->reporter.denied, denied_rate, ev_now(egress->loop));
    if (text_equal(kind, SECRET_USED))
        return bucket_take(&egress->reporter.used, used_rate, ev_now(egress->loop));
    return bucket_take(&egress->reporter.allowed, allowed_rate, ev_now(egress->loop));
}

void report_event(struct egress *egress, const char *kind, const char *const *details)
{
    if (may_store(egress, kind))
        events_record(egress->host->events, kind, egress->actor, egress->sandbox, details);
    else
        suppress(egress, 1);
}

void report_denial(struct egress *egress, struct inner_egress_denied_params denial)
{
    struct address address = address_from_ipv4(denial.address);
    const char *where = address_text(&address), *port = log_number(denial.port);

    count_denials(egress, denial.layer, 1ULL + denial.skipped);
    suppress(egress, denial.skipped);
    report(egress, DENIED, "layer", denial.layer, "name", denial.name, "address",
           denial.address ? where : NULL, "port", denial.port ? port : NULL, "request",
           denial.request, "rule", denial.rule, "reason", denial.reason);
}

void report_refusal(struct egress *egress, struct rpc_call *call,
                    struct inner_egress_denied_params denial)
{
    struct address address = address_from_ipv4(denial.address);

    report_denial(egress, denial);
    rpc_refuse(call, HUTCH_ERR_PERMISSION_DENIED, "%s is blocked: %s%s%s",
               denial.name ?: address_text(&address), denial.reason, denial.rule ? ": " : "",
               denial.rule ?: "");
}

void on_egress_denied(struct rpc_call *call, const struct inner_egress_denied_params *params)
{
    report_denial(egress_of(call), *params);
    rpc_reply(call, NULL);
}
