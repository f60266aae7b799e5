#include "policy/explain.h"

#include "base/mem.h"
#include "base/text.h"
#include "policy/locator.h"
#include "policy/warnings.h"

#include <ctype.h>

static void describe(struct buf *out, struct verdict verdict)
{
    static const char *const manner[] = {
        [HUTCH_ACCESS_OPAQUE] = "only the address and the port are checked",
        [HUTCH_ACCESS_TLS] = "it must be TLS that names the host, and is not decrypted",
        [HUTCH_ACCESS_INSPECTED] = "it must be HTTP or HTTPS, and every request is checked",
    };

    if (verdict_allows(verdict))
        buf_printf(out, " is allowed by '%s': %s", verdict_rule(verdict), manner[verdict.access]);
    else if (text_equal(verdict.reason, VERDICT_PLAINLY_DENIED))
        buf_printf(out, " is denied by '%s'", verdict_rule(verdict));
    else if (verdict.rule)
        buf_printf(out, " is denied by '%s': %s", verdict_rule(verdict), verdict.reason);
    else
        buf_printf(out, " is denied: %s", verdict.reason);
}

static int explain_address(const struct policy *policy, struct ranges opened,
                           const struct locator *at, struct verdict *verdict, struct buf *reason,
                           struct error *err)
{
    bool udp = at->scheme == SCHEME_UDP;
    struct address address;
    const char *refusal;

    if (!address_parse(at->host, &address))
        return error_set(err, HUTCH_ERR_INVALID_ARGUMENT,
                         "write one address, like 198.51.100.7 or 198.51.100.7:22");
    buf_printf(reason, "%s to %s port %u", udp ? "UDP" : "TCP", address_text(&address), at->port);
    refusal = address_refusal(&address, opened);
    if (!address_is_ipv4(&address)) {
        verdict->reason = "sandboxes have no IPv6";
    } else if (refusal) {
        verdict->reason = refusal;
        buf_printf(reason,
                   " is denied: it is %s, which no rule reaches unless the daemon's "
                   "open_ranges has it",
                   refusal);
        return 0;
    } else {
        *verdict = policy_address(policy, &address, at->port, udp);
    }
    describe(reason, *verdict);
    return 0;
}

static struct verdict judge_request(const struct policy *policy, const struct locator *at,
                                    const char *name, const char *method, struct buf *reason)
{
    /* As a client would send it. */
    auto_free char *target =
        mem_printf("%s%.*s", at->path[0] == '/' ? "" : "/", (int)strcspn(at->path, "#"), at->path);
    struct policy_request request = {
        .method = method ?: "GET",
        .https = at->scheme == SCHEME_NONE ? at->port != PORT_HTTP : at->scheme == SCHEME_HTTPS,
        .name = name,
        .port = at->port,
        .target = target,
    };
    struct verdict connection = policy_connect(policy, name, at->port);

    buf_printf(reason, "this %s request to %s port %u", request.method, name, at->port);
    /* Nobody sees the requests in an opaque connection. */
    return connection.access == HUTCH_ACCESS_OPAQUE ||
                   (connection.access == HUTCH_ACCESS_TLS && request.https)
               ? connection
               : policy_request(policy, &request);
}

static int explain_name(const struct policy *policy, const struct locator *at, const char *method,
                        struct verdict *verdict, struct buf *reason, struct error *err)
{
    char name[NAME_SIZE];

    if (name_parse(at->host, name, err) < 0)
        return -1;
    if (at->scheme == SCHEME_UDP) {
        buf_printf(reason, "UDP to %s port %u", name, at->port);
        verdict->reason = "only a udp:// rule for its address could allow it";
    } else if (at->scheme == SCHEME_HTTP || at->scheme == SCHEME_HTTPS ||
               (at->scheme == SCHEME_NONE && (method || *at->path))) {
        *verdict = judge_request(policy, at, name, method, reason);
    } else {
        buf_printf(reason, "a connection to %s port %u", name, at->port);
        *verdict = policy_connect(policy, name, at->port);
    }
    describe(reason, *verdict);
    return 0;
}

static int explain(const struct policy *policy, struct ranges opened, const char *target,
                   const char *method, struct verdict *verdict, struct buf *reason,
                   struct error *err)
{
    auto_with(locator_fini) struct locator at = {0};

    if (locator_parse(&at, target, err) < 0)
        return -1;
    if (!at.port)
        at.port = at.scheme == SCHEME_NONE ? PORT_HTTPS : scheme_port(at.scheme);
    if (!at.port)
        return error_set(err, HUTCH_ERR_INVALID_ARGUMENT, "%s needs a port",
                         scheme_text(at.scheme));
    if (at.numeric)
        return explain_address(policy, opened, &at, verdict, reason, err);
    return explain_name(policy, &at, method, verdict, reason, err);
}

int policy_explain(const struct policy *policy, struct ranges opened, const char *target,
                   const char *method, struct verdict *verdict, struct buf *reason,
                   struct error *err)
{
    auto_free char *trimmed = locator_trim(target);
    auto_free char *capitals = mem_strdup(method);

    for (char *at = capitals; at && *at; at++)
        *at = (char)toupper((unsigned char)*at);
    *verdict = (struct verdict){.access = HUTCH_ACCESS_DENIED};
    if (explain(policy, opened, trimmed, capitals, verdict, reason, err) < 0)
        return locator_blame(err, "target", target);
    return 0;
}

void policy_warn_of_refused(struct policy *policy, struct ranges opened)
{
    for (size_t i = policy->deny.count; i < policy->count; i++) {
        const struct rule *rule = &policy->rules[i];
        const char *refusal = rule_is_for_names(rule) ? NULL : range_refusal(&rule->range, opened);

        if (refusal)
            warnings_add(policy,
                         "allow rule '%s' can never match: no rule reaches %s unless the daemon's "
                         "open_ranges has it",
                         warning_rule(rule), refusal);
    }
}
