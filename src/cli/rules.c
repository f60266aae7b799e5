#include "cli/rules.h"

#include "base/fs.h"
#include "base/mem.h"
#include "base/text.h"
#include "policy/locator.h"
#include "policy/policy.h"

#include <inttypes.h>

#define RULE_FILE_MAX MiB

static int add_rule(struct hutch_strings *rules, const char *text, bool deny, struct error *err)
{
    auto_with(rule_fini) struct rule rule;
    const char **items;

    if (rule_parse(&rule, text, deny, err) < 0)
        return -1;
    for (size_t i = 0; i < rules->count; i++)
        if (text_equal(rules->items[i], rule.text))
            return 0;
    if (rules->count == POLICY_RULES_MAX)
        return error_set(err, HUTCH_ERR_INVALID_ARGUMENT,
                         "a sandbox can have %d rules; join some with a wildcard or a range",
                         POLICY_RULES_MAX);
    items = (const char **)mem_resize((void *)rules->items, rules->count + 1, sizeof *items);
    items[rules->count++] = take_ptr(rule.text);
    rules->items = items;
    return 0;
}

/* A '#' begins a comment, except in a URL, where dropping a fragment would widen the rule. */
static void cut_comment(char *line)
{
    char *mark = strchr(line, '#');

    if (mark && (!memchr(line, '/', (size_t)(mark - line)) || mark[-1] == ' ' || mark[-1] == '\t'))
        *mark = '\0';
}

static int add_line(struct hutch_strings *rules, char *line, bool deny, bool *found,
                    struct error *err)
{
    auto_free char *text = NULL;

    cut_comment(line);
    text = locator_trim(line);
    if (!*text)
        return 0;
    if (!text_is_utf8(text, strlen(text)))
        return error_set(err, HUTCH_ERR_INVALID_ARGUMENT, "it is not UTF-8; save the file as that");
    *found = true;
    return add_rule(rules, text, deny, err);
}

static int add_file(struct hutch_strings *rules, const char *path, bool deny, struct error *err)
{
    auto_buf struct buf contents = {0};
    bool found = false;
    char *line;

    if (fs_read(path, RULE_FILE_MAX, &contents, err) < 0)
        return -1;
    line = buf_text(&contents);
    if (strlen(line) != contents.size)
        return error_set(err, HUTCH_ERR_INVALID_ARGUMENT,
                         "%s has NUL bytes, as UTF-16 does; save it as UTF-8 text", path);
    for (unsigned number = 1; *line; number++) {
        char *end = line + strcspn(line, "\r\n");
        char *next = end + (text_starts(end, "\r\n") ? 2 : *end != '\0');

        *end = '\0';
        if (add_line(rules, line, deny, &found, err) < 0)
            return error_wrap(err, "%s:%u", path, number);
        line = next;
    }
    /* A failed export leaves an empty file, and an empty list of denials lets everything by. */
    if (!found)
        cli_say("warning: %s has no rules", path);
    /* Even so the list was given, and a fork does not inherit one in its place. */
    rules->items = rules->items ?: mem_zalloc(sizeof *rules->items);
    return 0;
}

int flag_allow(const char *text, void *to, struct error *err)
{
    return add_rule(to, text, false, err);
}

int flag_deny(const char *text, void *to, struct error *err)
{
    return add_rule(to, text, true, err);
}

int flag_allow_file(const char *text, void *to, struct error *err)
{
    return add_file(to, text, false, err);
}

int flag_deny_file(const char *text, void *to, struct error *err)
{
    return add_file(to, text, true, err);
}

void rules_free(struct hutch_strings *rules)
{
    for (size_t i = 0; i < rules->count; i++)
        free((void *)rules->items[i]);
    free((void *)rules->items);
    *rules = (struct hutch_strings){0};
}

void rules_warn(struct hutch_strings warnings)
{
    for (size_t i = 0; i < warnings.count; i++)
        cli_say("warning: %s", warnings.items[i]);
}

static void add_rules(struct table *table, const char *heading, struct hutch_strings rules)
{
    for (size_t i = 0; i < rules.count; i++)
        table_add_all(table, heading, rules.items[i]);
}

void rules_add_rows(struct table *table, const struct hutch_policy *policy)
{
    const struct hutch_traffic *traffic = policy->traffic;

    if (policy->allow.count == 0)
        table_add_all(table, "allow:", "(nothing)");
    add_rules(table, "allow:", policy->allow);
    add_rules(table, "deny:", policy->deny);
    if (!traffic)
        return;
    table_add(table, "traffic:");
    table_add(table, "%" PRIu64 " bytes sent, %" PRIu64 " received, %" PRIu64 " packets refused",
              traffic->sent_bytes, traffic->received_bytes, traffic->refused_packets);
    table_add(table, "open:");
    table_add(table, "%u flows, %u pins", traffic->flows, traffic->pins);
}
