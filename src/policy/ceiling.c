#include "policy/ceiling.h"

#include "policy/path.h"

static bool holds_requests(const struct rule *outer, const struct rule *inner)
{
    return inner->kind == RULE_WEB &&
           (outer->scheme == RULE_ANY_SCHEME || outer->scheme == inner->scheme) &&
           (!outer->prefix || (inner->prefix && path_is_under(inner->prefix, outer->prefix))) &&
           rule_covers_methods_of(outer, inner);
}

static bool holds_protocol(const struct rule *outer, const struct rule *inner)
{
    switch (outer->kind) {
    case RULE_WEB:
        return holds_requests(outer, inner);
    case RULE_TLS:
        return inner->kind == RULE_TLS || inner->scheme == RULE_HTTPS;
    default:
        return true;
    }
}

/* A name may come to mean any address, so no range holds one, and no name holds a range. */
static bool holds_on_port(const struct rule *outer, const struct rule *inner, uint16_t port)
{
    if (outer->deny || !rule_covers_port(outer, port) ||
        (outer->kind == RULE_UDP) != (inner->kind == RULE_UDP))
        return false;
    if (outer->kind == RULE_PUBLIC)
        return true;
    if (inner->kind == RULE_PUBLIC || rule_is_for_names(outer) != rule_is_for_names(inner))
        return false;
    if (!rule_is_for_names(outer))
        return range_contains(&outer->range, &inner->range);
    return name_matches(outer->pattern, inner->pattern) && holds_protocol(outer, inner);
}

static bool any_holds(const struct policy *ceiling, const struct rule *rule, uint16_t port)
{
    for (size_t i = 0; i < ceiling->count; i++) {
        if (holds_on_port(&ceiling->rules[i], rule, port))
            return true;
    }
    return false;
}

bool ceiling_holds(const struct policy *ceiling, const struct rule *rule)
{
    /* Port 0, for every port, is covered only by another rule for every port. */
    uint16_t ports[2] = {rule->port};
    size_t count = rule_is_for_names(rule) ? rule_own_ports(rule, ports) : 1;

    return !ceiling ||
           (any_holds(ceiling, rule, ports[0]) && any_holds(ceiling, rule, ports[count - 1]));
}
