#include "secret/grant.h"

#include "base/mem.h"
#include "base/random.h"
#include "base/text.h"
#include "rpc/value.h"
#include "secret/binding.h"

#include <ctype.h>
#include <stdio.h>

#define NAME_MAX_SIZE 64
#define PLACEHOLDER_PREFIX "hutch_"
#define VARIABLE_CHARACTERS "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789_"
#define refuse(err, ...) error_set(err, HUTCH_ERR_INVALID_ARGUMENT, __VA_ARGS__)

/* Grants as they are put together. */
struct draft {
    struct stored_grant_list grants;
    const struct stored_grant_row *items[GRANTS_MAX + 1];
    struct entry {
        struct stored_grant_row grant;
        char secret[NAME_MAX_SIZE + 1], placeholder[sizeof PLACEHOLDER_PREFIX + 2UL * ID_LENGTH];
    } entries[GRANTS_MAX];
};

static void draft_add(struct draft *draft, struct stored_grant_row grant)
{
    size_t at = draft->grants.all.count++;

    draft->entries[at].grant = grant;
    draft->items[at] = &draft->entries[at].grant;
    draft->grants.all.items = draft->items;
}

const struct stored_grant_row *grants_find(const struct stored_grant_list *grants,
                                           const char *secret)
{
    each_grant (grant, grants) {
        if (text_equal(grant->secret, secret))
            return grant;
    }
    return NULL;
}

static bool is_variable(const char *name)
{
    return name[0] && !isdigit((unsigned char)name[0]) && !name[strspn(name, VARIABLE_CHARACTERS)];
}

bool grant_is_placeholder(const char *text)
{
    if (!text_starts(text, PLACEHOLDER_PREFIX))
        return false;
    text += strlen(PLACEHOLDER_PREFIX);
    return strspn(text, "0123456789abcdef") == 2UL * ID_LENGTH && !text[2UL * ID_LENGTH];
}

static int add_wanted(struct draft *draft, const char *text, const struct stored_grant_list *old,
                      struct error *err)
{
    struct entry *entry = &draft->entries[draft->grants.all.count];
    struct stored_grant_row grant = {entry->secret, entry->secret, entry->placeholder};
    size_t size = strcspn(text, ":");
    const struct stored_grant_row *earlier;
    char halves[2][ID_SIZE];

    /* The text is not quoted, in case it is NAME=VALUE. */
    snprintf(entry->secret, sizeof entry->secret, "%.*s", (int)size, text);
    if (size > NAME_MAX_SIZE || !text_is_name(entry->secret) ||
        (text[size] && !is_variable(text + size + 1)))
        return refuse(err, "a grant is NAME or NAME:ENV, with the names of a secret and of a "
                           "variable; 'hutch secret set' takes the value");
    if (text[size])
        grant.env = text + size + 1;
    each_grant (other, &draft->grants) {
        if (!text_equal(other->env, grant.env))
            continue;
        if (text_equal(other->secret, grant.secret))
            return 0;
        return refuse(err, "the secrets '%s' and '%s' cannot both be in %s", other->secret,
                      grant.secret, grant.env);
    }

    random_id(halves[0]);
    random_id(halves[1]);
    snprintf(entry->placeholder, sizeof entry->placeholder, PLACEHOLDER_PREFIX "%s%s", halves[0],
             halves[1]);
    earlier = grants_find(old, grant.secret) ?: grants_find(&draft->grants, grant.secret);
    if (earlier) {
        grant.placeholder = earlier->placeholder;
        grant.binding = earlier->binding;
    }
    draft_add(draft, grant);
    return 0;
}

struct stored_grant_list *grants_parse(struct hutch_strings wanted,
                                       const struct stored_grant_list *old, struct error *err)
{
    struct draft draft = {0};

    for (size_t i = 0; i < wanted.count; i++) {
        if (add_wanted(&draft, wanted.items[i], old, err) < 0)
            return NULL;
    }
    return rpc_value_copy(&rpc_type_grant_list, &draft.grants);
}

struct stored_grant_list *grants_rebind(const struct stored_grant_list *grants,
                                        const struct vault *vault, const char *tenant)
{
    struct draft draft = {0};

    each_grant (grant, grants) {
        const struct secret *secret = vault_find(vault, tenant, grant->secret);
        struct stored_grant_row rebound = *grant;

        if (secret && !secret->locked)
            rebound.binding = secret->label->binding;
        draft_add(&draft, rebound);
    }
    return rpc_value_copy(&rpc_type_grant_list, &draft.grants);
}

/* Grants and rules. */

void grants_mark(const struct stored_grant_list *grants, struct policy *policy)
{
    policy_unbind(policy);
    each_grant (grant, grants) {
        for (size_t i = 0; grant->binding && i < grant->binding->rules.count; i++)
            policy_bind(policy, grant->binding->rules.items[i]);
    }
}

/*
 * The most that the policy does for any host that the rule covers. A wildcard can stand for the
 * names below it, as no rule has a label "*".
 */
static enum hutch_access reach(const struct policy *policy, const char *text)
{
    auto_with(rule_fini) struct rule bound = {0};
    enum hutch_access best;

    if (rule_parse(&bound, text, false, &(struct error){0}) < 0)
        return HUTCH_ACCESS_DENIED;
    best = policy_connect(policy, bound.pattern, bound.port).access;
    for (const struct rule *rule = policy->rules; rule < policy->rules + policy->count; rule++) {
        if (!rule->deny && rule->pattern && name_matches(bound.pattern, rule->pattern))
            best = MAX(best, policy_connect(policy, rule->pattern, bound.port).access);
    }
    return best;
}

bool grant_is_usable(const struct stored_grant_row *grant, const struct policy *policy)
{
    for (size_t i = 0; grant->binding && i < grant->binding->rules.count; i++) {
        if (reach(policy, grant->binding->rules.items[i]) == HUTCH_ACCESS_INSPECTED)
            return true;
    }
    return false;
}

static void warn_of_rules(const struct stored_grant_row *grant, const struct policy *policy,
                          struct buf *lines)
{
    for (size_t i = 0; i < grant->binding->rules.count; i++) {
        const char *rule = grant->binding->rules.items[i];
        enum hutch_access access = reach(policy, rule);

        if (access == HUTCH_ACCESS_DENIED)
            buf_printf(lines,
                       "secret '%s' is for %s, which no rule allows by name; a grant does not "
                       "open the network, so add --allow '%s'\n",
                       grant->secret, rule, rule);
        else if (access != HUTCH_ACCESS_INSPECTED)
            buf_printf(lines,
                       "secret '%s' cannot be sent to %s, since a tls:// or tcp:// rule keeps "
                       "the gate out of those connections; add --allow '%s'\n",
                       grant->secret, rule, rule);
    }
}

void grants_warn(const struct stored_grant_list *grants, const struct policy *policy,
                 const struct vault *vault, const char *tenant, struct buf *lines)
{
    each_grant (grant, grants) {
        const struct secret *secret = vault_find(vault, tenant, grant->secret);

        if (!is_variable(grant->env))
            buf_printf(lines, "a shell cannot read a variable named %s; grant it as %s:ENV\n",
                       grant->env, grant->secret);
        if (grant != grants_find(grants, grant->secret))
            continue;
        if (!secret || secret_describe(secret).state != HUTCH_SECRET_STATE_READY)
            buf_printf(lines, "secret '%s' %s; requests that need it get a 403 until it is set\n",
                       grant->secret,
                       !secret          ? "does not exist"
                       : secret->locked ? "is locked"
                                        : "has expired");
        if (grant->binding)
            warn_of_rules(grant, policy, lines);
    }
}
