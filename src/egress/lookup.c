#include "egress/lookup.h"

#include "base/log.h"
#include "base/mem.h"
#include "base/text.h"
#include "egress/egress.h"
#include "egress/routes.h"

#include <arpa/inet.h>
#include <stdio.h>

/* For each sandbox; and fewer once the resolver's channel is half full, so that a few cannot fill
 * it. */
#define PENDING_MAX 64
#define PENDING_CROWDED_MAX 2
#define ANSWER_TIMEOUT_MS 60000 /* the resolver gives up on its servers well before */
#define BURST_S 2
#define TTL_MAX_S 300
#define CURRENT_MIN_S 1.0 /* or a TTL of 0 would cost every dial a second lookup */

/*
 * A request to the resolver, which all lookups of one name share. It runs to its end even if they
 * are all cancelled, or cancelling would be a way around the limit.
 */
struct query {
    struct lookup shared; /* in the egress's list */
    struct list lookups;
    uint32_t request;
    ev_timer deadline;
};

static int sift(struct lookup *lookup, struct hutch_bytes given, struct error *err)
{
    const struct address *addresses = given.data;
    size_t count = MIN(given.size / sizeof *addresses, LOOKUP_ADDRESSES_MAX);
    const char *refusal = NULL;

    lookup->count = 0;
    for (const struct address *address = addresses; count > 0; address++, count--) {
        auto_free char *reason = NULL;

        if (address_is_ipv4(address) == lookup->ipv6)
            continue;
        refusal = egress_host_refusal(lookup->egress->host, address);
        if (!refusal) {
            lookup->addresses[lookup->count++] = *address;
            continue;
        }
        reason = mem_printf("it resolves to %s, which is %s", address_text(address), refusal);
        report_denial(lookup->egress, (struct inner_egress_denied_params){
                                          .layer = "dns",
                                          .name = lookup->name,
                                          .address = lookup->ipv6 ? 0 : address_to_ipv4(address),
                                          .reason = reason,
                                      });
    }
    if (lookup->count == 0 && refusal)
        return error_set(err, HUTCH_ERR_PERMISSION_DENIED, "%s is blocked: it resolves to %s",
                         lookup->name, refusal);
    return 0;
}

static int pin(const struct lookup *lookup, struct error *err)
{
    struct egress *egress = lookup->egress;
    ev_tstamp until = ev_now(egress->loop) + MAX(lookup->ttl_s, CURRENT_MIN_S);

    pins_outdate(&egress->pins, lookup->name);
    /* Backwards, so that the first is the most recent, and is dialled first. */
    for (size_t i = lookup->count; i-- > 0;) {
        if (egress_pin(egress, lookup->name, address_to_ipv4(&lookup->addresses[i]), until, err) <
            0)
            return -1;
    }
    return 0;
}

static int take_answer(struct lookup *lookup, const struct inner_resolver_lookup_result *answer,
                       struct error *err)
{
    if (!verdict_allows(policy_lookup(lookup->egress->policy, lookup->name)))
        return error_set(err, HUTCH_ERR_PERMISSION_DENIED, "%s is blocked: its rule has gone",
                         lookup->name);
    if (sift(lookup, answer->addresses, err) < 0)
        return -1;
    /* Beyond that, an answer would push its own first addresses out. */
    lookup->count = MIN(lookup->count, lookup->egress->pins.limit);
    lookup->ttl_s = MIN(answer->ttl_s, TTL_MAX_S);
    return lookup->ipv6 ? 0 : pin(lookup, err);
}

static void unlist(struct query *query)
{
    ev_timer_stop(query->shared.egress->loop, &query->deadline);
    list_remove(&query->shared.node);
    query->shared.egress->queries_pending--;
}

static void on_answer(void *arg, const struct error *failure, const void *result)
{
    auto_free struct query *query = arg;
    struct lookup *shared = &query->shared, *lookup;
    struct egress *egress = shared->egress;
    auto_buf struct buf addresses = {0};
    struct error err;

    unlist(query);
    if (!failure && take_answer(shared, result, &err) < 0)
        failure = &err;
    for (size_t i = 0; !failure && i < shared->count; i++)
        buf_printf(&addresses, "%s%s", i ? "," : "", address_text(&shared->addresses[i]));
    report(egress, "net.lookup", "name", shared->name, "addresses", buf_text(&addresses), "rule",
           verdict_rule(policy_lookup(egress->policy, shared->name)), "error",
           failure ? failure->message : NULL);

    while ((lookup = list_first(&query->lookups, struct lookup, node))) {
        list_remove(&lookup->node);
        shared->done = lookup->done;
        *lookup = *shared;
        lookup->done(lookup, failure);
    }
}

static void on_deadline(struct ev_loop *loop, ev_timer *watcher, int events)
{
    log_warn("the resolver has stopped answering");
    helper_retire(&container_of(watcher, struct query, deadline)->shared.egress->host->resolver);
}

static int ask(const struct lookup *lookup, struct error *err)
{
    struct egress *egress = lookup->egress;
    struct channel *resolver = helper_channel(&egress->host->resolver, err);
    auto_free struct query *query = mem_new(struct query);

    if (!resolver || rpc_request(&resolver->peer, &rpc_method_resolver_lookup,
                                 &(struct inner_resolver_lookup_params){lookup->name, lookup->ipv6},
                                 on_answer, query, &query->request, err) < 0)
        return -1;
    query->shared = *lookup;
    list_init(&query->lookups);
    ev_timer_init(&query->deadline, on_deadline,
                  engine_seconds(egress->host->engine, ANSWER_TIMEOUT_MS), 0);
    ev_timer_start(egress->loop, &query->deadline);
    list_append(&egress->queries, &take_ptr(query)->shared.node);
    egress->queries_pending++;
    return 0;
}

bool lookup_join(struct lookup *lookup)
{
    list_each (query, &lookup->egress->queries, struct query, shared.node) {
        if (query->shared.ipv6 == lookup->ipv6 && text_equal(query->shared.name, lookup->name)) {
            list_append(&query->lookups, &lookup->node);
            return true;
        }
    }
    return false;
}

static int over_limit(const struct lookup *lookup, struct error *err)
{
    (void)error_set(err, HUTCH_ERR_BUSY, "the sandbox is over its limit of lookups");
    report_denial(lookup->egress, (struct inner_egress_denied_params){.layer = "dns",
                                                                      .name = lookup->name,
                                                                      .reason = err->message});
    return -1;
}

int lookup_start(struct lookup *lookup, struct error *err)
{
    struct egress *egress = lookup->egress;
    double per_s = egress->host->settings->lookups_per_s;
    bool crowded = egress->host->resolver.channel.peer.requests.count >= RPC_CALLS_MAX / 2;

    if (!bucket_take(&egress->lookups, (struct rate){per_s, BURST_S * per_s}, ev_now(egress->loop)))
        return over_limit(lookup, err);
    if (lookup_join(lookup))
        return 0;
    if (egress->queries_pending >= (crowded ? PENDING_CROWDED_MAX : PENDING_MAX))
        return over_limit(lookup, err);
    if (ask(lookup, err) < 0)
        return -1;
    lookup_join(lookup);
    return 0;
}

void lookup_cancel(struct lookup *lookup)
{
    list_remove(&lookup->node);
}

void lookups_forget(struct egress *egress)
{
    list_each (query, &egress->queries, struct query, shared.node) {
        rpc_forget(&egress->host->resolver.channel.peer, query->request);
        unlist(query);
        free(query);
    }
}

/* The gate's calls. */

struct question {
    struct lookup lookup;
    struct rpc_call *call;
};

static void on_resolved(struct lookup *lookup, const struct error *err)
{
    auto_free struct question *question = container_of(lookup, struct question, lookup);
    uint32_t addresses[LOOKUP_ADDRESSES_MAX];

    if (err) {
        rpc_fail(question->call, err);
        return;
    }
    for (size_t i = 0; i < lookup->count; i++)
        addresses[i] = htonl(address_to_ipv4(&lookup->addresses[i]));
    rpc_reply(question->call, &(struct inner_egress_resolve_result){
                                  {addresses, lookup->count * sizeof addresses[0]}, lookup->ttl_s});
}

static void on_cancel(struct rpc_call *call)
{
    auto_free struct question *question = call->arg;

    lookup_cancel(&question->lookup);
    rpc_refuse(call, HUTCH_ERR_CANCELLED, "the gate has given up");
}

void on_egress_resolve(struct rpc_call *call, const struct inner_egress_resolve_params *params)
{
    struct egress *egress = egress_of(call);
    struct verdict verdict = egress_judge_lookup(egress, params->name);
    struct question *question;
    struct error err;

    if (!verdict_allows(verdict)) {
        report_refusal(egress, call,
                       (struct inner_egress_denied_params){.layer = "dns",
                                                           .name = params->name,
                                                           .rule = verdict_rule(verdict),
                                                           .reason = verdict.reason});
        return;
    }
    question = call->arg = mem_new(struct question);
    *question = (struct question){{on_resolved, egress}, call};
    snprintf(question->lookup.name, NAME_SIZE, "%s", params->name);
    call->on_cancel = on_cancel;
    if (lookup_start(&question->lookup, &err) < 0)
        on_resolved(&question->lookup, &err);
}

void on_egress_recall(struct rpc_call *call, const struct inner_egress_recall_params *params)
{
    const char *names[SLOT_PINS_MAX];
    size_t count = pins_names(&egress_of(call)->pins, params->address, names, SLOT_PINS_MAX);

    rpc_reply(call, &(struct inner_egress_recall_result){{names, count}});
}
