#include "policy/rule.h"

#include "base/mem.h"
#include "base/text.h"
#include "policy/locator.h"
#include "policy/path.h"

#include <ctype.h>
#include <strings.h>

#define METHOD_CHARACTERS "ABCDEFGHIJKLMNOPQRSTUVWXYZ-_"
#define SUGGESTION_MAX 160

#define refuse(err, ...) error_set(err, HUTCH_ERR_INVALID_ARGUMENT, __VA_ARGS__)

static bool is_web(enum scheme scheme)
{
    return scheme == SCHEME_HTTP || scheme == SCHEME_HTTPS;
}

static bool list_has(const char *list, const char *item, size_t size, bool any_case)
{
    while (*list) {
        size_t length = strcspn(list, ",");

        if (length == size && (any_case ? strncasecmp : strncmp)(list, item, size) == 0)
            return true;
        list += length + (list[length] == ',');
    }
    return false;
}

static int parse_methods(struct rule *rule, char *list, struct error *err)
{
    auto_buf struct buf methods = {0};
    char *rest;

    for (char *at = list; *at; at++)
        *at = (char)toupper((unsigned char)*at);
    for (char *method = strtok_r(list, ", \t", &rest); method;
         method = strtok_r(NULL, ", \t", &rest)) {
        if (method[strspn(method, METHOD_CHARACTERS)] || !isalpha((unsigned char)method[0]))
            return refuse(err, "give one rule at a time; only methods may stand before a URL, as "
                               "in 'GET,HEAD https://example.com/'");
        if (!list_has(buf_text(&methods), method, strlen(method), false))
            buf_printf(&methods, "%s%s", methods.size ? "," : "", method);
    }
    if (methods.size == 0)
        return refuse(err, "it begins with a stray comma");
    rule->methods = mem_strdup(buf_text(&methods));
    return 0;
}

/* Takes what stands before the last blank as methods, and leaves `*text` at the rest. */
static int take_methods(struct rule *rule, char **text, struct error *err)
{
    char *list = *text, *url = list + strlen(list);

    while (url > list && !isblank((unsigned char)url[-1]))
        url--;
    if (url == list)
        return 0;
    if (strncasecmp(url, "http://", 7) != 0 && strncasecmp(url, "https://", 8) != 0)
        return refuse(err, "it has a space inside; give one rule at a time, write a space in a "
                           "path as %%20, and methods as in 'GET,HEAD https://example.com/'");
    url[-1] = '\0';
    *text = url;
    return parse_methods(rule, list, err);
}

static int parse_range(struct rule *rule, const struct locator *at, struct error *err)
{
    struct address address;

    if (strchr(at->host, ':') && !address_parse(at->host, &address))
        return refuse(err, "it has a ':' too many; write NAME:PORT or ADDRESS:PORT");
    if (strchr(at->host, ':'))
        return refuse(err, "sandboxes have no IPv6; write the host's name, or its IPv4 address");
    if (range_parse(at->host, &rule->range, err) < 0)
        return -1;
    if (is_web(at->scheme) || at->scheme == SCHEME_TLS)
        return refuse(
            err, "%s needs a name, as traffic to an address is not inspected; write %s:%u",
            scheme_text(at->scheme), range_text(&rule->range), at->port ?: scheme_port(at->scheme));
    if (*at->path)
        return refuse(err, "an address takes no path, and its port comes last, as in "
                           "198.51.100.0/24:443");
    if (at->scheme == SCHEME_UDP && !at->port && !rule->deny)
        return refuse(err, "udp:// needs a port, as in udp://%s:123", range_text(&rule->range));
    rule->kind = at->scheme == SCHEME_UDP ? RULE_UDP : RULE_ADDRESS;
    return 0;
}

static int parse_pattern(struct rule *rule, const char *host, struct error *err)
{
    bool wild = text_starts(host, "*.");
    const char *written = wild ? host + 2 : host;
    char name[NAME_SIZE];

    if (text_equal(host, "*")) {
        rule->pattern = mem_strdup(host);
        return 0;
    }
    if (strchr(written, '*'))
        return refuse(err, "a wildcard stands only for whole labels at the front, as in "
                           "*.example.com; for addresses, write a range like 198.51.100.0/24");
    if (strchr(host, ','))
        return refuse(err, "it has a comma inside; give one rule at a time");
    if (host[0] == '.' && name_parse(host + 1, name, err) == 0)
        return refuse(err, "it begins with a dot; write *.%.*s for the names below that one",
                      SUGGESTION_MAX, name);
    if (name_parse(written, name, err) < 0)
        return -1;
    rule->pattern = mem_printf("%s%s", wild ? "*." : "", name);
    return 0;
}

static int parse_url(struct rule *rule, const struct locator *at, struct error *err)
{
    auto_free char *path = mem_printf("%s%s", at->path[0] == '/' ? "" : "/", at->path);
    auto_free char *prefix = path_parse_prefix(path, err);

    if (!prefix)
        return -1;
    if (!text_equal(prefix, "/"))
        rule->prefix = take_ptr(prefix);
    rule->scheme = at->scheme == SCHEME_HTTP ? RULE_HTTP : RULE_HTTPS;
    if (!rule->deny && !rule->port)
        rule->port = scheme_port(at->scheme);
    return 0;
}

static int parse_named(struct rule *rule, const struct locator *at, struct error *err)
{
    if (parse_pattern(rule, at->host, err) < 0)
        return -1;
    if (text_equal(rule->pattern, "public"))
        return refuse(err, "'public' stands alone; for one port of every address, write "
                           "0.0.0.0/0:PORT");
    if (is_web(at->scheme))
        return parse_url(rule, at, err);
    if (at->scheme == SCHEME_UDP)
        return refuse(err, "udp:// needs an address, as in udp://198.51.100.7:123");
    if (*at->path && (at->scheme == SCHEME_NONE || !text_equal(at->path, "/")))
        return refuse(err,
                      "only an http:// or https:// rule has a path; write https://%.*s/PATH, "
                      "or leave the path out",
                      SUGGESTION_MAX, rule->pattern);
    if (at->scheme == SCHEME_TCP && !at->port && !rule->deny)
        return refuse(err, "tcp:// needs a port, as in tcp://%.*s:22", SUGGESTION_MAX,
                      rule->pattern);
    if (at->scheme == SCHEME_TCP)
        rule->kind = RULE_TCP;
    if (at->scheme == SCHEME_TLS) {
        rule->kind = RULE_TLS;
        rule->port = at->port ?: PORT_HTTPS;
    }
    return 0;
}

static char *spell(const struct rule *rule, enum scheme scheme)
{
    auto_buf struct buf text = {0};
    /* A URL that denies covers more without its port than with it. */
    uint16_t implied = rule->deny && is_web(scheme) ? 0 : scheme_port(scheme);

    if (rule->methods)
        buf_printf(&text, "%s ", rule->methods);
    buf_printf(&text, "%s%s", rule->kind == RULE_ADDRESS ? "" : scheme_text(scheme),
               rule->pattern ?: range_text(&rule->range));
    if (rule->port != implied)
        buf_printf(&text, ":%u", rule->port);
    if (is_web(scheme))
        buf_printf(&text, "%s", rule->prefix ?: "/");
    return mem_strdup(buf_text(&text));
}

static int parse(struct rule *rule, char *text, struct error *err)
{
    auto_with(locator_fini) struct locator at = {0};

    if (!*text)
        return refuse(err, "it is empty");
    if (strcasecmp(text, "public") == 0) {
        rule->kind = RULE_PUBLIC;
        rule->text = mem_strdup("public");
        return range_parse("0.0.0.0/0", &rule->range, err);
    }
    if (take_methods(rule, &text, err) < 0 || locator_parse(&at, text, err) < 0)
        return -1;
    rule->port = at.port;
    if ((at.numeric ? parse_range : parse_named)(rule, &at, err) < 0)
        return -1;
    rule->text = spell(rule, at.scheme);
    if (strlen(rule->text) > RULE_TEXT_MAX)
        return refuse(err, "a rule has at most %d characters, with its path %%-encoded",
                      RULE_TEXT_MAX);
    return 0;
}

int rule_parse(struct rule *rule, const char *text, bool deny, struct error *err)
{
    auto_free char *trimmed = locator_trim(text);

    *rule = (struct rule){.kind = RULE_WEB, .deny = deny};
    if (parse(rule, trimmed, err) == 0)
        return 0;
    rule_fini(rule);
    return locator_blame(err, deny ? "deny rule" : "allow rule", text);
}

void rule_fini(struct rule *rule)
{
    free(rule->text);
    free(rule->pattern);
    free(rule->prefix);
    free(rule->methods);
    *rule = (struct rule){0};
}

bool rule_covers_port(const struct rule *rule, uint16_t port)
{
    if (rule->port)
        return rule->port == port;
    return rule->deny || rule->kind != RULE_WEB || port == PORT_HTTP || port == PORT_HTTPS;
}

size_t rule_own_ports(const struct rule *rule, uint16_t ports[2])
{
    ports[0] = rule->port ?: PORT_HTTP;
    ports[1] = PORT_HTTPS;
    return rule->port ? 1 : 2;
}

bool rule_closes(const struct rule *rule, const char *pattern, uint16_t port)
{
    if (!rule->deny || !rule_is_for_names(rule))
        return rule->deny && rule->kind == RULE_PUBLIC;
    if (rule_is_selective(rule) || !name_matches(rule->pattern, pattern))
        return false;
    /* On its other ports, a URL's scheme is only known once a request comes. */
    if (!rule->port && rule->scheme != RULE_ANY_SCHEME)
        return port == (rule->scheme == RULE_HTTP ? PORT_HTTP : PORT_HTTPS);
    return rule_covers_port(rule, port);
}

bool rule_covers_method(const struct rule *rule, const char *method)
{
    /* Methods are case-sensitive, but not to every server. */
    return !rule->methods || list_has(rule->methods, method, strlen(method), rule->deny);
}

bool rule_covers_methods_of(const struct rule *rule, const struct rule *other)
{
    auto_free char *methods = mem_strdup(other->methods);

    for (char *rest = methods; rest;)
        if (!rule_covers_method(rule, strsep(&rest, ",")))
            return false;
    return methods || !rule->methods;
}

bool rule_covers_protocol(const struct rule *rule, bool udp)
{
    return rule->kind == RULE_UDP ? udp : !udp || rule->deny;
}
