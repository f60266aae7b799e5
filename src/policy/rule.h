/* One rule of a policy. docs/network.md has the grammar. */
#pragma once

#include "policy/address.h"
#include "policy/name.h"

#define RULE_TEXT_MAX 1024

enum rule_kind {
    RULE_WEB,     /* NAME[:PORT], or [METHOD,...] http[s]://NAME[:PORT][/PREFIX] */
    RULE_TLS,     /* tls://NAME[:PORT] */
    RULE_TCP,     /* tcp://NAME:PORT */
    RULE_ADDRESS, /* [tcp://]RANGE[:PORT] */
    RULE_UDP,     /* udp://RANGE:PORT */
    RULE_PUBLIC,  /* public */
};

enum rule_scheme { RULE_ANY_SCHEME, RULE_HTTP, RULE_HTTPS };

struct rule {
    char *text; /* canonical: it parses to the same rule */
    enum rule_kind kind;
    bool deny;
    /* 0 is every port, except that a bare name in an allow rule has 80 and 443. */
    uint16_t port;

    char *pattern; /* for the first three kinds; see name_matches() */
    enum rule_scheme scheme;
    char *prefix;  /* normalised; NULL for every path */
    char *methods; /* with commas between them; NULL for all */

    struct range range; /* for the last three kinds; IPv4 */
};

/* The error names the rule. */
int rule_parse(struct rule *rule, const char *text, bool deny, struct error *err);
void rule_fini(struct rule *rule);

bool rule_covers_port(const struct rule *rule, uint16_t port);

static inline bool rule_is_for_names(const struct rule *rule)
{
    return rule->pattern != NULL;
}

/* Whether it singles out some of a host's requests, by path or by method. */
static inline bool rule_is_selective(const struct rule *rule)
{
    return rule->prefix || rule->methods;
}

/* The ports that a rule for names lets through, or has inspected. Returns how many there are. */
size_t rule_own_ports(const struct rule *rule, uint16_t ports[2]);

/* Whether a deny rule leaves no connection to this port of the names that `pattern` matches. */
bool rule_closes(const struct rule *rule, const char *pattern, uint16_t port);

bool rule_covers_method(const struct rule *rule, const char *method);
bool rule_covers_methods_of(const struct rule *rule, const struct rule *other);

/* For the last three kinds. */
bool rule_covers_protocol(const struct rule *rule, bool udp);
