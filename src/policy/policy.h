/*
 * A sandbox's rules, and their verdicts. The daemon and the gate each ask for themselves. Nothing
 * here does I/O, or knows the ranges that are always refused.
 *
 * No rule means no network. Deny beats allow, and an inspected rule beats an opaque one. Names are
 * canonical. A policy's rules never change, and what it returns lasts as long as it does.
 */
#pragma once

#include "policy/rule.h"

#include <hutch/types.h>

#define POLICY_RULES_MAX 512 /* allow and deny together */
#define POLICY_PORTS_MAX 32  /* different ones, among the allow rules for names */

struct policy {
    struct rule *rules; /* those that deny come first */
    size_t count;
    struct hutch_strings allow, deny, warnings;

    struct rule *bound; /* see policy_bind() */
    size_t bound_count;
};

#define VERDICT_PLAINLY_DENIED "a rule denies it"

struct verdict {
    enum hutch_access access;
    const struct rule *rule; /* the one that decided; NULL if none matched */
    const char *reason;      /* of a denial: a literal, such as "no rule allows it" */
};

struct policy_request {
    const char *method;
    bool https;
    const char *name;
    uint16_t port;
    const char *target; /* origin-form, or "*", as it was sent */
};

struct policy *policy_parse(struct hutch_strings allow, struct hutch_strings deny,
                            struct error *err);
void policy_free(struct policy *policy);

/*
 * Notes a canonical rule that a secret is bound to. That allows nothing, but where `public` opens
 * its host and port, they are inspected.
 */
void policy_bind(struct policy *policy, const char *rule);
void policy_unbind(struct policy *policy);

/* May the name be looked up? It may if it could be reached on some port, or under `public`. */
struct verdict policy_lookup(const struct policy *policy, const char *name);

/*
 * How a TCP connection to the name is to be treated. Under `public` it is opaque, unless a deny
 * rule or a secret needs it inspected.
 */
struct verdict policy_connect(const struct policy *policy, const char *name, uint16_t port);

/*
 * May this request be sent? If no inspected rule allows the name and port, an opaque one or
 * `public` will do. A path that cannot be normalised passes no prefix that allows, and no prefix
 * that denies.
 */
struct verdict policy_request(const struct policy *policy, const struct policy_request *request);

/*
 * The verdict of the address rules and `public` alone. If it is a denial with a rule, no name can
 * lead to that address and port either.
 */
struct verdict policy_address(const struct policy *policy, const struct address *address,
                              uint16_t port, bool udp);

/* The ports on which a rule for names lets this one be reached. Returns how many there are. */
size_t policy_ports(const struct policy *policy, const char *name,
                    uint16_t ports[POLICY_PORTS_MAX]);

static inline bool verdict_allows(struct verdict verdict)
{
    return verdict.access != HUTCH_ACCESS_DENIED;
}

/* As opposed to merely not allowing. */
static inline bool verdict_forbids(struct verdict verdict)
{
    return !verdict_allows(verdict) && verdict.rule && verdict.rule->deny;
}

static inline const char *verdict_rule(struct verdict verdict)
{
    return verdict.rule ? verdict.rule->text : NULL;
}
