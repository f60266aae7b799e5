#include "tenant/tenancy.h"

#include "base/mem.h"
#include "base/text.h"
#include "base/units.h"
#include "rpc/schema.h"

#include <grp.h>

#define SEPARATORS ", \t"
#define TENANT_NAME_MAX 64
#define refuse(err, ...) error_set(err, HUTCH_ERR_INVALID_ARGUMENT, __VA_ARGS__)

const struct quota_kind quota_kinds[QUOTAS] = {
    [QUOTA_SANDBOXES] = {"sandboxes"},
    [QUOTA_RUNNING] = {"running"},
    [QUOTA_CPUS] = {"cpus"},
    [QUOTA_MEMORY] = {"memory", true},
    [QUOTA_DISK] = {"disk", true},
    [QUOTA_SNAPSHOTS] = {"snapshots"},
    [QUOTA_SNAPSHOT_SPACE] = {"snapshot_space", true},
    [QUOTA_IMAGE_SPACE] = {"image_space", true},
};

static bool is(const char *text, const char *word)
{
    return strcasecmp(text, word) == 0;
}

/* Groups. */

static int find_group(const char *name, gid_t *gid, struct error *err)
{
    auto_free char *members = NULL;
    struct group entry, *found = NULL;
    uint64_t number;
    int status = ERANGE;

    for (size_t size = 4 * KiB; status == ERANGE; size *= 2) {
        members = mem_resize(members, size, 1);
        status = getgrnam_r(name, &entry, members, size, &found);
    }
    if (!found && units_count(name, 0, UINT32_MAX - 1, &number, err) < 0)
        return error_set(err, HUTCH_ERR_NOT_FOUND, "there is no group '%s'", name);
    *gid = found ? found->gr_gid : (gid_t)number;
    return 0;
}

int groups_parse(struct groups *groups, const char *text, struct error *err)
{
    auto_free char *copy = mem_strdup(text);

    groups->count = 0;
    for (char *rest = copy, *name; (name = strtok_r(NULL, SEPARATORS, &rest)); groups->count++) {
        groups->items = mem_resize(groups->items, groups->count + 1, sizeof(gid_t));
        if (find_group(name, &groups->items[groups->count], err) < 0)
            return -1;
    }
    return 0;
}

bool groups_meet(struct groups some, struct groups others)
{
    for (size_t i = 0; i < some.count; i++) {
        for (size_t j = 0; j < others.count; j++) {
            if (some.items[i] == others.items[j])
                return true;
        }
    }
    return false;
}

/* Terms. */

static int set_quota(struct terms *terms, enum quota quota, const char *value, struct error *err)
{
    uint64_t *limit = &terms->quotas[quota];
    uint32_t mib;

    terms->has_quota[quota] = true;
    if (is(value, "unlimited"))
        *limit = UNLIMITED;
    else if (!quota_kinds[quota].bytes)
        return units_count(value, 0, UINT32_MAX, limit, err);
    else if (units_mib(value, &mib, err) == 0)
        *limit = mib * MiB;
    else
        return -1;
    return 0;
}

/* A rule's methods have commas and a space of their own, but no rule is a word in capitals. */
static size_t split_rules(char *text, const char *rules[POLICY_RULES_MAX + 1])
{
    size_t count = 0;

    while (*(text += strspn(text, SEPARATORS)) && count <= POLICY_RULES_MAX) {
        size_t length;

        rules[count++] = text;
        while ((length = strspn(text, "ABCDEFGHIJKLMNOPQRSTUVWXYZ-")) && text[length] &&
               strchr(SEPARATORS, text[length]))
            text += length + strspn(text + length, SEPARATORS);
        text += strcspn(text, SEPARATORS);
        if (*text)
            *text++ = '\0';
    }
    return count;
}

static int set_ceiling(struct terms *terms, const char *value, struct error *err)
{
    auto_free char *copy = mem_strdup(is(value, "none") ? "" : value);
    const char *rules[POLICY_RULES_MAX + 1];
    struct hutch_strings allow = {rules, split_rules(copy, rules)};

    policy_free(take_ptr(terms->ceiling));
    terms->has_ceiling = true;
    if (is(value, "any") || is(value, "unlimited"))
        return 0;
    terms->ceiling = policy_parse(allow, (struct hutch_strings){0}, err);
    return terms->ceiling ? 0 : -1;
}

static int unknown_key(const char *key, const char *const *known, size_t count, struct error *err)
{
    struct nearest nearest = {key};
    auto_buf struct buf keys = {0};

    for (size_t i = 0; i < count; i++) {
        text_offer(&nearest, known[i]);
        buf_printf(&keys, "%s%s", i ? ", " : "", known[i]);
    }
    if (nearest.best)
        return refuse(err, "there is no such key; did you mean '%s'?", nearest.best);
    return refuse(err, "there is no such key; there are %s", buf_text(&keys));
}

static int set_term(struct terms *terms, const char *key, const char *value, struct error *err)
{
    const char *known[QUOTAS + 2] = {[QUOTAS] = "egress", "groups"};

    if (is(key, "egress"))
        return set_ceiling(terms, value, err);
    if (is(key, "groups") && terms->tenant)
        return groups_parse(&terms->members, value, err);
    for (enum quota quota = 0; quota < QUOTAS; quota++) {
        known[quota] = quota_kinds[quota].key;
        if (is(key, known[quota]))
            return set_quota(terms, quota, value, err);
    }
    return unknown_key(key, known, ARRAY_SIZE(known) - !terms->tenant, err);
}

static int set_role(struct tenancy *tenancy, const char *key, const char *value, struct error *err)
{
    for (enum hutch_role role = HUTCH_ROLE_USER; role <= HUTCH_ROLE_OPERATOR; role++) {
        if (is(key, rpc_enum_role.names[role]))
            return groups_parse(&tenancy->roles[role], value, err);
    }
    return unknown_key(key, rpc_enum_role.names + 1, rpc_enum_role.count - 1, err);
}

static struct terms *terms_for(struct tenancy *tenancy, const char *tenant, struct error *err)
{
    struct terms *terms = map_get(&tenancy->by_tenant, map_text(tenant));

    if (terms)
        return terms;
    if (!text_is_name(tenant) || strlen(tenant) > TENANT_NAME_MAX) {
        (void)refuse(err,
                     "'%s' cannot name a tenant; use up to %d letters, digits, '_', '.' and '-'",
                     tenant, TENANT_NAME_MAX);
        return NULL;
    }
    terms = mem_new(struct terms);
    terms->tenant = mem_strdup(tenant);
    list_append(&tenancy->named, &terms->node);
    map_put(&tenancy->by_tenant, map_text(tenant), terms);
    return terms;
}

/* `rest` is what follows the word "tenant" in the section's name. */
static int set_named(struct tenancy *tenancy, const char *rest, const char *key, const char *value,
                     struct error *err)
{
    const char *dot = rest[0] ? NULL : strrchr(key, '.');
    const char *name = dot ? key : rest + strspn(rest, " \t.:\"'");
    size_t length = dot ? (size_t)(dot - key) : strlen(name);
    auto_free char *tenant = NULL;
    struct terms *terms;

    while (length > 0 && strchr(" \t\"'", name[length - 1]))
        length--;
    if (length == 0)
        return refuse(err, "write [tenant NAME] for one tenant, or [tenants] for all");
    tenant = mem_printf("%.*s", (int)length, name);
    terms = terms_for(tenancy, tenant, err);
    return terms ? set_term(terms, dot ? dot + 1 : key, value, err) : -1;
}

static const char *after_tenant(const char *section)
{
    size_t length = strlen("tenant");

    if (strncasecmp(section, "tenant", length) != 0 || !strchr(" \t.:", section[length]))
        return NULL;
    return section + length;
}

bool tenancy_has_section(const char *section)
{
    return is(section, "roles") || is(section, "tenants") || after_tenant(section);
}

int tenancy_set(struct tenancy *tenancy, const char *section, const char *key, const char *value,
                struct error *err)
{
    int result = is(section, "roles") ? set_role(tenancy, key, value, err)
                 : is(section, "tenants")
                     ? set_term(&tenancy->standard, key, value, err)
                     : set_named(tenancy, after_tenant(section), key, value, err);

    return result < 0 ? error_wrap(err, "%s.%s", section, key) : 0;
}

/* Questions. */

bool tenancy_names_groups(const struct tenancy *tenancy)
{
    size_t count = 0;

    for (size_t i = 0; i < ARRAY_SIZE(tenancy->roles); i++)
        count += tenancy->roles[i].count;
    list_each (terms, &tenancy->named, struct terms, node)
        count += terms->members.count;
    return count > 0;
}

uint64_t tenancy_quota(const struct tenancy *tenancy, const char *tenant, enum quota quota)
{
    const struct terms *own = map_get(&tenancy->by_tenant, map_text(tenant));

    return (own && own->has_quota[quota] ? own : &tenancy->standard)->quotas[quota];
}

const struct policy *tenancy_ceiling(const struct tenancy *tenancy, const char *tenant)
{
    const struct terms *own = map_get(&tenancy->by_tenant, map_text(tenant));

    return (own && own->has_ceiling ? own : &tenancy->standard)->ceiling;
}

/* Comparing. */

static bool same_groups(struct groups a, struct groups b)
{
    return a.count == b.count && (!a.count || !memcmp(a.items, b.items, a.count * sizeof(gid_t)));
}

static bool same_ceiling(const struct policy *a, const struct policy *b)
{
    if (!a || !b || a->allow.count != b->allow.count)
        return a == b;
    for (size_t i = 0; i < a->allow.count; i++) {
        if (!text_equal(a->allow.items[i], b->allow.items[i]))
            return false;
    }
    return true;
}

/* `b` is NULL for a section that only one side has. */
static void compare_terms(const struct terms *a, const struct terms *b, struct buf *names)
{
    static const struct terms absent;
    auto_free char *section = mem_printf("tenant%s%s", a->tenant ? "." : "s", a->tenant ?: "");

    b = b ?: &absent;
    if (!same_groups(a->members, b->members))
        buf_printf(names, "%s.groups ", section);
    for (enum quota quota = 0; quota < QUOTAS; quota++) {
        if (a->quotas[quota] != b->quotas[quota] ||
            (a->tenant && a->has_quota[quota] != b->has_quota[quota]))
            buf_printf(names, "%s.%s ", section, quota_kinds[quota].key);
    }
    if (!same_ceiling(a->ceiling, b->ceiling) || (a->tenant && a->has_ceiling != b->has_ceiling))
        buf_printf(names, "%s.egress ", section);
}

void tenancy_compare(const struct tenancy *a, const struct tenancy *b, struct buf *names)
{
    if (!same_groups(a->socket_group, b->socket_group))
        buf_printf(names, "daemon.socket_group ");
    for (enum hutch_role role = HUTCH_ROLE_USER; role <= HUTCH_ROLE_OPERATOR; role++) {
        if (!same_groups(a->roles[role], b->roles[role]))
            buf_printf(names, "roles.%s ", rpc_enum_role.names[role]);
    }
    compare_terms(&a->standard, &b->standard, names);
    list_each (terms, &a->named, struct terms, node)
        compare_terms(terms, map_get(&b->by_tenant, map_text(terms->tenant)), names);
    list_each (terms, &b->named, struct terms, node) {
        if (!map_get(&a->by_tenant, map_text(terms->tenant)))
            compare_terms(terms, NULL, names);
    }
}

/* Life cycle. */

struct tenancy *tenancy_new(void)
{
    struct tenancy *tenancy = mem_new(struct tenancy);

    list_init(&tenancy->named);
    for (enum quota quota = 0; quota < QUOTAS; quota++)
        tenancy->standard.quotas[quota] = UNLIMITED;
    return tenancy;
}

void tenancy_free(struct tenancy *tenancy)
{
    if (!tenancy)
        return;
    list_each (terms, &tenancy->named, struct terms, node) {
        free(terms->tenant);
        free(terms->members.items);
        policy_free(terms->ceiling);
        free(terms);
    }
    for (size_t i = 0; i < ARRAY_SIZE(tenancy->roles); i++)
        free(tenancy->roles[i].items);
    free(tenancy->socket_group.items);
    policy_free(tenancy->standard.ceiling);
    map_fini(&tenancy->by_tenant);
    free(tenancy);
}
