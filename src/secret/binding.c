#include "secret/binding.h"

#include "base/mem.h"
#include "base/text.h"
#include "rpc/schema.h"
#include "rpc/value.h"

#include <ctype.h>

#define HEADER_TEXT_MAX 256 /* as in the schema */
#define ALPHANUMERIC "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789"
#define refuse(err, ...) error_set(err, HUTCH_ERR_INVALID_ARGUMENT, __VA_ARGS__)

/* These frame or route a request, or shape its reply, so the gate decides what they hold. */
static const char *const reserved_headers[] = {
    "Accept-Encoding",
    "Connection",
    "Content-Length",
    "Expect",
    "Host",
    "If-Range",
    "Keep-Alive",
    "Range",
    "TE",
    "Trailer",
    "Transfer-Encoding",
    "Upgrade",
    "Proxy-Authorization",
};

static int check_rule(const struct rule *rule, struct error *err)
{
    if (rule->kind != RULE_WEB)
        return refuse(err,
                      "a secret cannot be bound to '%s', whose requests the gate does not "
                      "see; name a host, or an https:// URL",
                      rule->text);
    if (rule->scheme == RULE_HTTP)
        return refuse(err, "a secret cannot be bound to '%s': it is only sent over TLS",
                      rule->text);
    if (text_equal(rule->pattern, "*"))
        return refuse(err, "a secret cannot be bound to every host; name one");
    return 0;
}

/* Returns the rule as an https:// one. */
static char *canonical_rule(const char *text, struct error *err)
{
    auto_with(rule_fini) struct rule rule = {0};
    auto_free char *url = NULL;

    if (rule_parse(&rule, text, false, err) < 0 || check_rule(&rule, err) < 0)
        return NULL;
    if (rule.scheme == RULE_ANY_SCHEME) {
        url = mem_printf("https://%s", rule.text);
        rule_fini(&rule);
        if (rule_parse(&rule, url, false, err) < 0)
            return NULL;
    }
    return mem_strdup(rule.text);
}

static int check_header_name(const char *name, size_t size, struct error *err)
{
    if (size == 0 || strspn(name, ALPHANUMERIC "!#$%&'*+-.^_`|~") < size)
        return refuse(err, "'%.*s' is not the name of a header", (int)size, name);
    for (size_t i = 0; i < ARRAY_SIZE(reserved_headers); i++) {
        if (strlen(reserved_headers[i]) == size && !strncasecmp(name, reserved_headers[i], size))
            return refuse(err, "a secret cannot go in the %s header", reserved_headers[i]);
    }
    return 0;
}

/* Its errors do not quote the text, in which someone may have put the value itself. */
static char *canonical_header(const char *text, struct error *err)
{
    size_t name_size = strcspn(text, ": \t");
    const char *value = text[name_size] == ':' ? text + name_size + 1 : "";
    const char *slot = strstr(value, BINDING_SLOT);
    size_t size;

    value += strspn(value, " \t");
    for (size = strlen(value); size > 0 && isblank((unsigned char)value[size - 1]);)
        size--;
    if (!slot || strstr(slot + 1, BINDING_SLOT)) {
        (void)refuse(err, "a header needs a name and one {}, as in 'Authorization: Bearer {}'");
        return NULL;
    }
    for (size_t i = 0; i < size; i++) {
        if (iscntrl((unsigned char)value[i])) {
            (void)refuse(err, "the header holds a control character");
            return NULL;
        }
    }
    if (name_size + strlen(": ") + size > HEADER_TEXT_MAX) {
        (void)refuse(err, "the header is over %d bytes long", HEADER_TEXT_MAX);
        return NULL;
    }
    if (check_header_name(text, name_size, err) < 0)
        return NULL;
    return mem_printf("%.*s: %.*s", (int)name_size, text, (int)size, value);
}

static int check_places(const struct hutch_binding *binding, struct error *err)
{
    for (size_t i = 0; i < binding->in_headers.count; i++) {
        const char *name = binding->in_headers.items[i];

        if (check_header_name(name, strlen(name), err) < 0)
            return -1;
    }
    for (size_t i = 0; i < binding->in_query.count; i++) {
        const char *name = binding->in_query.items[i];

        if (!name[0] || name[strspn(name, ALPHANUMERIC "-._~$[]")])
            return refuse(err, "'%s' is not the name of a query parameter", name);
    }
    return 0;
}

struct hutch_binding *binding_canonical(const struct hutch_binding *given, struct error *err)
{
    auto_free char **rules = mem_resize(NULL, given->rules.count, sizeof *rules);
    auto_free char *header = NULL;
    struct hutch_binding binding = *given, *copy = NULL;
    size_t count = 0;

    if (check_places(given, err) < 0 ||
        (given->header && !(header = canonical_header(given->header, err))))
        return NULL;
    binding.header = header;
    if (!header && binding.in_headers.count + binding.in_query.count == 0) {
        static const char *const usual[] = {"Authorization"};

        binding.in_headers = (struct hutch_strings){usual, ARRAY_SIZE(usual)};
    }

    while (count < given->rules.count &&
           (rules[count] = canonical_rule(given->rules.items[count], err)))
        count++;
    binding.rules.items = (const char *const *)rules;
    if (count == given->rules.count)
        copy = rpc_value_copy(&rpc_type_binding, &binding);
    while (count > 0)
        free(rules[--count]);
    return copy;
}

struct policy *binding_rules(const struct hutch_binding *binding, struct error *err)
{
    return policy_parse(binding->rules, (struct hutch_strings){0}, err);
}

bool binding_covers(const struct policy *rules, const struct policy_request *request)
{
    /* These two ask the server to send the request back. */
    if (strcasecmp(request->method, "TRACE") == 0 || strcasecmp(request->method, "TRACK") == 0)
        return false;
    return request->https && verdict_allows(policy_request(rules, request));
}

bool binding_has_host(const struct policy *rules, const char *name)
{
    for (size_t i = 0; i < rules->count; i++) {
        if (name_matches(rules->rules[i].pattern, name))
            return true;
    }
    return false;
}
