#include "gate/route.h"

#include "gate/flow.h"

#define METHOD_MAX 20

/* How a connection to a name is treated. Nothing else here asks the policy about names. */
static struct verdict treatment(const char *name, uint16_t port)
{
    return policy_connect(gate.policy, name, port);
}

static bool is_tcp_name(struct verdict verdict)
{
    return verdict.access == HUTCH_ACCESS_OPAQUE && verdict.rule->kind == RULE_TCP;
}

static bool is_tls(struct verdict verdict)
{
    return verdict.access == HUTCH_ACCESS_TLS;
}

static bool is_inspected(struct verdict verdict)
{
    return verdict.access == HUTCH_ACCESS_INSPECTED;
}

/* The most recent of the flow's names that is treated so, or NULL. */
static const char *find_name(const struct flow *flow, bool (*is)(struct verdict))
{
    for (size_t i = 0; i < flow->names.count; i++) {
        if (is(treatment(flow->names.items[i], flow->port)))
            return flow->names.items[i];
    }
    return NULL;
}

static struct route refusal(const char *name, struct verdict verdict)
{
    return (struct route){ROUTE_REFUSE, name, verdict.reason, verdict_rule(verdict)};
}

struct route route_cover(const struct flow *flow)
{
    struct verdict address = flow_judge_address(flow);
    const char *name = find_name(flow, is_tcp_name);

    if (name ? !verdict_forbids(address) : verdict_allows(address))
        return (struct route){ROUTE_OPAQUE, name};
    return refusal(flow->names.count > 0 ? flow->names.items[0] : NULL, address);
}

static struct route cover_or_refuse(const struct flow *flow, const char *reason)
{
    struct route route = route_cover(flow);

    route.reason = reason;
    return route;
}

static struct route choose_unseen(const struct flow *flow)
{
    struct route cover = route_cover(flow);
    bool by_address = cover.kind == ROUTE_OPAQUE && !cover.name;

    if (find_name(flow, is_inspected) || find_name(flow, is_tls) ||
        (by_address && find_name(flow, verdict_forbids)))
        return (struct route){ROUTE_LOOK};
    return cover;
}

static struct route choose_by_sni(const struct flow *flow, const char *sni)
{
    struct verdict verdict = treatment(sni, flow->port);
    const char *name = flow_find_name(flow, sni);

    if (verdict_forbids(verdict))
        return refusal(name, verdict);
    if (!verdict_allows(verdict))
        return cover_or_refuse(flow, verdict.reason);
    if (!name)
        return cover_or_refuse(flow, "the name was not looked up as this address");
    if (is_inspected(verdict))
        return (struct route){ROUTE_INSPECT, name};
    if (is_tls(verdict))
        return (struct route){ROUTE_TLS, name};
    return is_tcp_name(verdict) ? (struct route){ROUTE_OPAQUE, name} : route_cover(flow);
}

static struct route choose_in_clear(const struct flow *flow, bool may_be_http)
{
    struct route cover = cover_or_refuse(flow, "only TLS is allowed, and this is not TLS");

    if (find_name(flow, is_inspected) && (may_be_http || cover.kind != ROUTE_OPAQUE))
        return (struct route){ROUTE_INSPECT};
    return cover;
}

struct route route_choose(const struct flow *flow, const struct opening *opening)
{
    const char *forbidden = find_name(flow, verdict_forbids);

    if (verdict_forbids(flow_judge_address(flow)))
        return route_cover(flow);
    /* The guest has come by a denied name and knows no other, whatever covers the address. */
    if (forbidden && !find_name(flow, verdict_allows))
        return refusal(forbidden, treatment(forbidden, flow->port));

    if (opening->kind == OPENING_UNSEEN)
        return choose_unseen(flow);
    if (opening->kind != OPENING_TLS)
        return choose_in_clear(flow, opening->kind == OPENING_HTTP);
    if (opening->hello.name[0])
        return choose_by_sni(flow, opening->hello.name);
    return cover_or_refuse(flow, "the ClientHello names no host");
}

bool route_may_relay(const struct flow *flow, const struct opening *opening, const char *name)
{
    struct route now = route_choose(flow, opening);

    if (now.kind != ROUTE_OPAQUE && now.kind != ROUTE_TLS)
        return false;
    if (!name)
        return verdict_allows(flow_judge_address(flow));
    return name == now.name || treatment(name, flow->port).access == HUTCH_ACCESS_OPAQUE;
}

/* A method, a space and the start of a target, or any beginning of that. */
static bool may_begin_http(const uint8_t *data, size_t size)
{
    size_t at = 0;

    while (at < size && ((data[at] >= 'A' && data[at] <= 'Z') || data[at] == '-'))
        at++;
    if (at == 0 || at > METHOD_MAX || (at < size && data[at++] != ' '))
        return false;
    return at == size || data[at] == '/' || data[at] == '*' ||
           strncasecmp((const char *)data + at, "http", MIN(size - at, 4)) == 0;
}

void opening_parse(struct opening *opening, const uint8_t *data, size_t size)
{
    enum hello_status status = hello_parse(data, size, &opening->hello);

    if (status == HELLO_NOT_TLS)
        opening->kind = may_begin_http(data, size) ? OPENING_HTTP : OPENING_OTHER;
    else
        opening->kind = status == HELLO_PARTIAL ? OPENING_UNSEEN : OPENING_TLS;
}
