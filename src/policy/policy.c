#include "policy/policy.h"

#include "base/mem.h"
#include "policy/locator.h"
#include "policy/path.h"
#include "policy/warnings.h"

#define each_rule(rule, policy)                                                                    \
    for (const struct rule *rule = (policy)->rules; rule < (policy)->rules + (policy)->count;      \
         rule++)

static const struct verdict unmatched = {HUTCH_ACCESS_DENIED, NULL, "no rule allows it"};

static struct verdict denied_by(const struct rule *rule)
{
    return (struct verdict){HUTCH_ACCESS_DENIED, rule, VERDICT_PLAINLY_DENIED};
}

static struct verdict refused(const char *reason)
{
    return (struct verdict){HUTCH_ACCESS_DENIED, NULL, reason};
}

static bool allows_name(const struct rule *rule, const char *name)
{
    return !rule->deny && rule_is_for_names(rule) && (!name || name_matches(rule->pattern, name));
}

/* The different ports of the allow rules for a name, or for any if NULL. False if too many. */
static bool gather_ports(const struct policy *policy, const char *name,
                         uint16_t ports[POLICY_PORTS_MAX], size_t *count)
{
    *count = 0;
    each_rule (rule, policy) {
        uint16_t own[2];
        size_t own_count = allows_name(rule, name) ? rule_own_ports(rule, own) : 0;

        for (size_t i = 0; i < own_count; i++) {
            size_t at = 0;

            while (at < *count && ports[at] != own[i])
                at++;
            if (at == POLICY_PORTS_MAX)
                return false;
            if (at == *count)
                ports[(*count)++] = own[i];
        }
    }
    return true;
}

static int add_rules(struct policy *policy, struct hutch_strings texts, bool deny,
                     struct error *err)
{
    const char **canonical = (const char **)mem_zalloc((texts.count + 1) * sizeof *canonical);

    *(deny ? &policy->deny : &policy->allow) = (struct hutch_strings){canonical, texts.count};
    for (size_t i = 0; i < texts.count; i++) {
        if (rule_parse(&policy->rules[policy->count], texts.items[i], deny, err) < 0)
            return -1;
        canonical[i] = policy->rules[policy->count++].text;
    }
    return 0;
}

static int fill(struct policy *policy, struct hutch_strings allow, struct hutch_strings deny,
                struct error *err)
{
    uint16_t ports[POLICY_PORTS_MAX];
    size_t count = allow.count + deny.count;

    if (count > POLICY_RULES_MAX)
        return error_set(err, HUTCH_ERR_INVALID_ARGUMENT,
                         "there are %zu rules, and a sandbox can have %d; join some with a "
                         "wildcard or a range",
                         count, POLICY_RULES_MAX);
    policy->rules = mem_zalloc((count + 1) * sizeof *policy->rules);
    if (add_rules(policy, deny, true, err) < 0 || add_rules(policy, allow, false, err) < 0)
        return -1;
    if (!gather_ports(policy, NULL, ports, &count))
        return error_set(err, HUTCH_ERR_INVALID_ARGUMENT,
                         "the allow rules for names use more than %d different ports; an address "
                         "rule can open all the ports of a host",
                         POLICY_PORTS_MAX);
    warnings_find(policy);
    return 0;
}

struct policy *policy_parse(struct hutch_strings allow, struct hutch_strings deny,
                            struct error *err)
{
    struct policy *policy = mem_new(struct policy);

    if (fill(policy, allow, deny, err) == 0)
        return policy;
    policy_free(policy);
    return NULL;
}

void policy_free(struct policy *policy)
{
    if (!policy)
        return;
    for (size_t i = 0; i < policy->count; i++)
        rule_fini(&policy->rules[i]);
    policy_unbind(policy);
    warnings_free(policy);
    free((void *)policy->allow.items);
    free((void *)policy->deny.items);
    free(policy->rules);
    free(policy);
}

void policy_bind(struct policy *policy, const char *rule)
{
    policy->bound = mem_resize(policy->bound, policy->bound_count + 1, sizeof *policy->bound);
    if (rule_parse(&policy->bound[policy->bound_count], rule, false, &(struct error){0}) == 0)
        policy->bound_count++;
}

void policy_unbind(struct policy *policy)
{
    while (policy->bound_count > 0)
        rule_fini(&policy->bound[--policy->bound_count]);
    free(take_ptr(policy->bound));
}

static bool is_bound(const struct policy *policy, const char *name, uint16_t port)
{
    for (size_t i = 0; i < policy->bound_count; i++)
        if (allows_name(&policy->bound[i], name) && rule_covers_port(&policy->bound[i], port))
            return true;
    return false;
}

/* Only on its own ports: a denied path must not break SSH to the same host. */
static bool needs_inspection(const struct rule *rule, const char *name, uint16_t port)
{
    return rule->deny && rule_is_selective(rule) && name_matches(rule->pattern, name) &&
           (rule->port ? port == rule->port : port == PORT_HTTP || port == PORT_HTTPS);
}

struct verdict policy_connect(const struct policy *policy, const char *name, uint16_t port)
{
    const struct rule *best = NULL;
    bool inspect = false;

    each_rule (rule, policy) {
        if (rule_closes(rule, name, port))
            return denied_by(rule);
        inspect = inspect || needs_inspection(rule, name, port);
        /* The kinds are declared from the one that checks the most to the one that checks least. */
        if ((rule->kind == RULE_PUBLIC || allows_name(rule, name)) &&
            rule_covers_port(rule, port) && (!best || rule->kind < best->kind))
            best = rule;
    }
    if (!best)
        return unmatched;
    if (inspect || best->kind == RULE_WEB ||
        (best->kind == RULE_PUBLIC && is_bound(policy, name, port)))
        return (struct verdict){HUTCH_ACCESS_INSPECTED, best, NULL};
    return (struct verdict){best->kind == RULE_TLS ? HUTCH_ACCESS_TLS : HUTCH_ACCESS_OPAQUE, best,
                            NULL};
}

size_t policy_ports(const struct policy *policy, const char *name, uint16_t ports[POLICY_PORTS_MAX])
{
    size_t count, open = 0;

    gather_ports(policy, name, ports, &count);
    for (size_t i = 0; i < count; i++)
        if (verdict_allows(policy_connect(policy, name, ports[i])))
            ports[open++] = ports[i];
    return open;
}

struct verdict policy_lookup(const struct policy *policy, const char *name)
{
    /* No rule names port 0, so only `public` opens it, and only a rule for every port closes it. */
    struct verdict anywhere = policy_connect(policy, name, 0), verdict = anywhere;
    uint16_t ports[POLICY_PORTS_MAX];
    size_t count;

    gather_ports(policy, name, ports, &count);
    for (size_t i = 0; i < count; i++) {
        verdict = policy_connect(policy, name, ports[i]);
        if (verdict_allows(verdict))
            return verdict;
    }
    return anywhere.rule ? anywhere : verdict;
}

static bool covers_scheme(const struct rule *rule, bool https)
{
    /* Most servers have the same paths under both schemes. */
    if (rule->deny && rule_is_selective(rule))
        return true;
    return rule->scheme != (https ? RULE_HTTP : RULE_HTTPS);
}

static bool covers_all_but_path(const struct rule *rule, const struct policy_request *request)
{
    return rule->kind == RULE_WEB && name_matches(rule->pattern, request->name) &&
           rule_covers_port(rule, request->port) && covers_scheme(rule, request->https) &&
           rule_covers_method(rule, request->method);
}

/* The verdict of the first rule for requests that has one. Those that deny come first. */
static struct verdict match_request(const struct policy *policy,
                                    const struct policy_request *request)
{
    static const char ambiguous[] = "servers disagree on what its path names";
    struct verdict otherwise = refused("no rule allows that scheme, method and path");
    auto_free char *path = path_normalize(request->target);

    each_rule (rule, policy) {
        if (!covers_all_but_path(rule, request))
            continue;
        if (rule->prefix && !path) {
            if (rule->deny)
                return (struct verdict){HUTCH_ACCESS_DENIED, rule, ambiguous};
            otherwise = refused(ambiguous);
        } else if (!rule->prefix ||
                   (rule->deny ? path_may_be_under : path_is_under)(path, rule->prefix)) {
            return rule->deny ? denied_by(rule)
                              : (struct verdict){HUTCH_ACCESS_INSPECTED, rule, NULL};
        }
    }
    return otherwise;
}

struct verdict policy_request(const struct policy *policy, const struct policy_request *request)
{
    struct verdict connection = policy_connect(policy, request->name, request->port), verdict;

    if (!verdict_allows(connection))
        return connection;
    verdict = match_request(policy, request);
    if (verdict.rule || connection.rule->kind == RULE_WEB)
        return verdict;
    if (connection.rule->kind == RULE_TLS && !request->https)
        return refused("only TLS is allowed on that port");
    return connection;
}

struct verdict policy_address(const struct policy *policy, const struct address *address,
                              uint16_t port, bool udp)
{
    struct address inner = address_unwrap(address);

    each_rule (rule, policy) {
        if (rule_is_for_names(rule) || !rule_covers_port(rule, port) ||
            !rule_covers_protocol(rule, udp))
            continue;
        if (rule->kind == RULE_PUBLIC || range_covers(&rule->range, rule->deny ? &inner : address))
            return rule->deny ? denied_by(rule) : (struct verdict){HUTCH_ACCESS_OPAQUE, rule, NULL};
    }
    return unmatched;
}
