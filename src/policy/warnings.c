#include "policy/warnings.h"

#include "base/mem.h"
#include "base/text.h"
#include "policy/path.h"

#include <stdarg.h>
#include <stdio.h>

void warnings_add(struct policy *policy, const char *format, ...)
{
    struct hutch_strings *list = &policy->warnings;
    char **items = (char **)list->items ?: (char **)mem_zalloc(WARNINGS_MAX * sizeof *items);
    char text[WARNING_SIZE] = "there are more warnings; mend these to see them";
    va_list args;

    if (list->count < WARNINGS_MAX) {
        va_start(args, format);
        vsnprintf(text, sizeof text, format, args);
        va_end(args);
    } else {
        free(items[--list->count]);
    }
    items[list->count++] = mem_strdup(text);
    list->items = (const char *const *)items;
}

void warnings_free(struct policy *policy)
{
    for (size_t i = 0; i < policy->warnings.count; i++)
        free((void *)policy->warnings.items[i]);
    free((void *)policy->warnings.items);
}

const char *warning_quote(const struct rule *rule, char text[WARNING_RULE_SIZE])
{
    if (snprintf(text, WARNING_RULE_SIZE, "%s", rule->text) >= WARNING_RULE_SIZE)
        memcpy(text + WARNING_RULE_SIZE - sizeof "...", "...", sizeof "...");
    return text;
}

static bool denies_every_request(const struct rule *deny, const struct rule *allow, uint16_t port)
{
    if (allow->kind != RULE_WEB || deny->kind != RULE_WEB ||
        !name_matches(deny->pattern, allow->pattern) || !rule_covers_port(deny, port))
        return false;
    if (!rule_is_selective(deny))
        return deny->scheme == allow->scheme;
    return rule_covers_methods_of(deny, allow) &&
           (!deny->prefix || (allow->prefix && path_is_under(allow->prefix, deny->prefix)));
}

static bool cancels(const struct rule *deny, const struct rule *allow, uint16_t port)
{
    if (rule_is_for_names(allow))
        return rule_closes(deny, allow->pattern, port) || denies_every_request(deny, allow, port);
    return !rule_is_for_names(deny) && range_contains(&deny->range, &allow->range) &&
           rule_covers_port(deny, allow->port) &&
           rule_covers_protocol(deny, allow->kind == RULE_UDP);
}

/* A deny rule that leaves nothing of an allow rule, alone or with one for the other port. */
static const struct rule *find_canceller(const struct policy *policy, const struct rule *allow)
{
    const struct rule *found = NULL;
    uint16_t ports[2];
    size_t count = rule_own_ports(allow, ports);

    for (size_t i = 0; i < count; i++) {
        found = NULL;
        for (size_t j = 0; j < policy->deny.count && !found; j++)
            if (cancels(&policy->rules[j], allow, ports[i]))
                found = &policy->rules[j];
        if (!found)
            break;
    }
    return found;
}

/* A rule that has some of an opaque rule's connections inspected. */
static const struct rule *find_inspector(const struct policy *policy, const struct rule *opaque)
{
    for (const struct rule *rule = policy->rules; rule < policy->rules + policy->count; rule++) {
        uint16_t ports[2];
        size_t count = rule_own_ports(rule, ports);

        if (rule->kind != RULE_WEB || (rule->deny && !rule_is_selective(rule)))
            continue;
        if ((ports[0] == opaque->port || ports[count - 1] == opaque->port) &&
            (name_matches(rule->pattern, opaque->pattern) ||
             name_matches(opaque->pattern, rule->pattern)))
            return rule;
    }
    return NULL;
}

static void check_allow(struct policy *policy, const struct rule *allow)
{
    const struct rule *other = find_canceller(policy, allow);

    if (other)
        warnings_add(policy, "allow rule '%s' can never match, because deny rule '%s' wins%s",
                     warning_rule(allow), warning_rule(other),
                     text_equal(other->text, "*") || other->kind == RULE_PUBLIC
                         ? "; what no rule allows is denied already"
                         : "");
    else if ((allow->kind == RULE_TLS || allow->kind == RULE_TCP) &&
             (other = find_inspector(policy, allow)))
        warnings_add(policy,
                     "allow rule '%s' is overridden by %s rule '%s': where both match, only HTTP "
                     "passes, and it is inspected",
                     warning_rule(allow), other->deny ? "deny" : "allow", warning_rule(other));
}

/* One warning does for all the denied names. */
static void check_detours(struct policy *policy)
{
    const struct rule *name = NULL, *detour = NULL;

    for (const struct rule *rule = policy->rules; rule < policy->rules + policy->count; rule++) {
        if (!name && rule->deny && rule_is_for_names(rule))
            name = rule;
        if (!detour && !rule->deny && (rule->kind == RULE_ADDRESS || rule->kind == RULE_PUBLIC))
            detour = rule;
    }
    if (name && detour)
        warnings_add(policy,
                     "a guest can dial around a denied name, such as deny rule '%s', if allow rule "
                     "'%s' covers its address; deny the address too, or allow names only",
                     warning_rule(name), warning_rule(detour));
}

void warnings_find(struct policy *policy)
{
    check_detours(policy);
    for (size_t i = policy->deny.count; i < policy->count; i++)
        check_allow(policy, &policy->rules[i]);
}
