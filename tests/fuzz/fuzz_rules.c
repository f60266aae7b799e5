/*
 * Each line is a rule, after '+' to allow or '-' to deny; or else something to ask the policy
 * about, as "METHOD NAME PORT TARGET", whose words also go to the parsers one by one.
 */
#include "fuzz.h"

#include "policy/explain.h"
#include "policy/path.h"

#define LINES_MAX 40

struct lines {
    char *items[LINES_MAX];
    size_t count;
};

/* As written; from the canonical texts, backwards; and without the rules that deny. */
struct policies {
    struct policy *given, *reversed, *lax;
};

static void lines_fini(struct lines *lines)
{
    while (lines->count > 0)
        free(lines->items[--lines->count]);
}

static struct hutch_strings strings_of(const struct lines *lines)
{
    return (struct hutch_strings){(const char *const *)lines->items, lines->count};
}

static void require_printable(const char *text)
{
    for (; *text; text++)
        require((unsigned char)*text >= ' ' && *text != 0x7f);
}

static bool check_rule(const char *text, bool deny)
{
    auto_with(rule_fini) struct rule rule = {0}, again = {0};

    if (rule_parse(&rule, text, deny, &failure) < 0) {
        require(failure.code == HUTCH_ERR_INVALID_ARGUMENT);
        require_printable(failure.message);
        return false;
    }
    require_printable(rule.text);
    assert_ok(rule_parse(&again, rule.text, deny, &failure));
    require(text_equal(rule.text, again.text) && strlen(rule.text) <= RULE_TEXT_MAX);
    require(rule.kind == again.kind && rule.port == again.port && rule.scheme == again.scheme);
    require(text_equal(rule.pattern, again.pattern) && text_equal(rule.prefix, again.prefix));
    require(text_equal(rule.methods, again.methods));
    require(memcmp(&rule.range, &again.range, sizeof rule.range) == 0);
    return true;
}

static void check_name(const char *text)
{
    char name[NAME_SIZE], again[NAME_SIZE];

    if (name_parse(text, name, &failure) < 0) {
        require(!name_normalize(text, strlen(text), name));
        return;
    }
    require(name_normalize(name, strlen(name), again) && text_equal(name, again));
    require(!address_parse(name, &(struct address){0}) && name_matches("*", name));
}

static void check_range(const char *text)
{
    struct range range, again;
    struct address address;

    if (address_parse(text, &address))
        require(address_parse(address_text(&address), &again.base) &&
                address_equal(&address, &again.base));
    if (range_parse(text, &range, &failure) < 0)
        return;
    assert_ok(range_parse(range_text(&range), &again, &failure));
    require(memcmp(&range, &again, sizeof range) == 0);
    require(range_covers(&range, &range.base) && range_contains(&range, &range));
    if (address_is_ipv4(&range.base) && range_refusal(&range, (struct ranges){0}))
        require(address_refusal(&range.base, (struct ranges){0}));
}

static void check_path(const char *target, const struct policy *policy)
{
    auto_free char *path = path_normalize(target), *again = path ? path_normalize(path) : NULL;

    if (!path)
        return;
    require(text_equal(path, again) && path[0] == '/' && !strpbrk(path, " ?#\\"));
    require(!strstr(path, "/../") && !text_equal(strrchr(path, '/'), "/.."));
    require(!strstr(path, "%2E") && path_is_under(path, "/"));
    for (size_t i = 0; i < policy->count; i++) {
        const char *prefix = policy->rules[i].prefix;

        require(!prefix || !path_is_under(path, prefix) || path_may_be_under(path, prefix));
    }
}

/* Order must not matter, and a rule that denies must open nothing. */
#define judge(policies, function, ...)                                                             \
    compare(function((policies)->given, __VA_ARGS__), function((policies)->reversed, __VA_ARGS__), \
            function((policies)->lax, __VA_ARGS__))

static bool compare(struct verdict given, struct verdict reversed, struct verdict lax)
{
    require(given.access == reversed.access && (verdict_allows(lax) || !verdict_allows(given)));
    require(verdict_allows(given) ? given.rule && !given.rule->deny : given.reason != NULL);
    return verdict_allows(given);
}

/* A lookup is allowed or not. The kind of access is that of whichever port was tried first. */
static struct verdict look_up(const struct policy *policy, const char *name)
{
    struct verdict verdict = policy_lookup(policy, name);

    if (verdict_allows(verdict))
        verdict.access = HUTCH_ACCESS_OPAQUE;
    return verdict;
}

static void explain(const struct policy *policy, const char *target, const char *method)
{
    auto_buf struct buf reason = {0};
    struct verdict verdict;

    if (policy_explain(policy, (struct ranges){0}, target, method, &verdict, &reason, &failure) < 0)
        require_printable(failure.message);
    else
        require(reason.size > 0 && (policy->allow.count > 0 || !verdict_allows(verdict)));
}

static void ask(const struct policies *policies, struct input line)
{
    auto_free char *method = input_text(input_until(&line, " "));
    auto_free char *host = input_text(input_until(&line, " "));
    auto_free char *number = input_text(input_until(&line, " ")), *target = input_text(line);
    uint16_t port = (uint16_t)strtoul(number, NULL, 10) ?: 443;
    struct address address;
    char name[NAME_SIZE];

    check_name(host);
    check_range(host);
    check_path(target, policies->given);
    explain(policies->given, host, *method ? method : NULL);
    if (address_parse(host, &address)) {
        judge(policies, policy_address, &address, port, false);
        judge(policies, policy_address, &address, port, true);
    }
    if (name_normalize(host, strlen(host), name)) {
        struct policy_request request = {method, port % 2, name, port, target};
        bool sends = judge(policies, policy_request, &request);
        bool connects = judge(policies, policy_connect, name, port);
        bool resolves = judge(policies, look_up, name);

        require(sends <= connects && connects <= resolves);
    }
}

static struct hutch_strings reverse(struct hutch_strings texts, const char *items[LINES_MAX])
{
    for (size_t i = 0; i < texts.count; i++)
        items[i] = texts.items[texts.count - 1 - i];
    return (struct hutch_strings){items, texts.count};
}

bool fuzz_rules(struct input input)
{
    auto_with(lines_fini) struct lines allow = {0}, deny = {0};
    const char *items[2][LINES_MAX];
    struct policies policies;
    bool accepted = true;

    for (struct input rest = input; rest.size > 0;) {
        struct input line = input_line(&rest);
        uint8_t sign = input_byte(&line);
        struct lines *lines = sign == '+' ? &allow : sign == '-' ? &deny : NULL;
        auto_free char *text = input_text(line);

        if (lines && !check_rule(text, lines == &deny))
            accepted = false;
        else if (lines && lines->count < LINES_MAX)
            lines->items[lines->count++] = take_ptr(text);
    }
    policies.given = policy_parse(strings_of(&allow), strings_of(&deny), &failure);
    if (!policies.given)
        return false;
    policy_warn_of_refused(policies.given, (struct ranges){0});
    policies.reversed = policy_parse(reverse(policies.given->allow, items[0]),
                                     reverse(policies.given->deny, items[1]), &failure);
    policies.lax = policy_parse(strings_of(&allow), (struct hutch_strings){0}, &failure);
    require(policies.reversed && policies.lax);
    while (input.size > 0) {
        struct input line = input_line(&input);

        if (line.size > 0 && line.data[0] != '+' && line.data[0] != '-')
            ask(&policies, line);
    }
    policy_free(policies.given);
    policy_free(policies.reversed);
    policy_free(policies.lax);
    return accepted;
}
