#include "gate/http/target.h"

#include "base/mem.h"
#include "base/text.h"

#include <stdio.h>

#define PORT_DIGITS_MAX 5

/* What the request has said so far about where it is going. */
struct claims {
    struct exchange *exchange;
    struct head *head;
    bool has_port;
};

static bool parse_address(const char *text, size_t size, char host[NAME_SIZE])
{
    bool bracketed = size > 2 && text[0] == '[' && text[size - 1] == ']';
    struct address address;

    if (size >= ADDRESS_TEXT_SIZE)
        return false;
    snprintf(host, NAME_SIZE, "%.*s", (int)size - 2 * bracketed, text + bracketed);
    if (!address_parse(host, &address) || bracketed == address_is_ipv4(&address) ||
        bracketed != (strchr(host, ':') != NULL))
        return false;
    snprintf(host, NAME_SIZE, bracketed ? "[%s]" : "%s", address_text(&address));
    return true;
}

/* Returns how much of HOST[:PORT] is the host. `port` is -1 if there is none. */
static size_t split_port(const char *text, size_t size, long *port)
{
    size_t digits = 0;

    while (digits < size && text[size - digits - 1] >= '0' && text[size - digits - 1] <= '9')
        digits++;
    *port = -1;
    if (digits == 0 || digits > PORT_DIGITS_MAX || digits == size || text[size - digits - 1] != ':')
        return size;
    *port = strtol(text + size - digits, NULL, 10);
    return size - digits - 1;
}

static bool claim_host(struct claims *claims, const char *text, size_t size)
{
    struct exchange *exchange = claims->exchange;
    char host[NAME_SIZE];
    bool is_name;
    long port;

    size = split_port(text, size, &port);
    is_name = name_normalize(text, size, host);
    if (!is_name && !parse_address(text, size, host))
        return head_reject(claims->head, 400, "its host is neither a name nor an address");
    if (*exchange->host && strcmp(exchange->host, host) != 0)
        return head_reject(claims->head, 403, "its Host header names another host");

    memcpy(exchange->host, host, strlen(host) + 1);
    exchange->host_is_name = is_name;
    claims->has_port |= port >= 0;
    if (port >= 0 && port != exchange->session->flow->port)
        return head_reject(claims->head, 403, "it names another port than it was sent to");
    return true;
}

static bool claim_scheme(struct claims *claims, const char *text, size_t size)
{
    const char *scheme = claims->exchange->session->sni ? "https" : "http";

    return (size == strlen(scheme) && strncasecmp(text, scheme, size) == 0) ||
           head_reject(claims->head, 403, "it names another scheme than it was sent with");
}

static bool claim_url(struct claims *claims, const char *url)
{
    const char *authority = strstr(url, "://"), *rest;
    auto_free char *target = NULL;

    if (!authority || claims->head->scheme.size > 0)
        return head_reject(claims->head, 400, "its target is not a path");
    rest = authority + 3 + strcspn(authority + 3, "/?");
    if (!claim_host(claims, authority + 3, (size_t)(rest - authority - 3)) ||
        !claim_scheme(claims, url, (size_t)(authority - url)))
        return false;
    target = mem_printf("%s%s", *rest == '/' ? "" : "/", rest);
    claims->head->target = head_store(claims->head, target, strlen(target));
    return true;
}

static bool claim_target(struct claims *claims)
{
    struct head *head = claims->head;
    const char *target = head_text(head, head->target);

    for (size_t i = 0; i < head->target.size; i++)
        if ((uint8_t)target[i] <= ' ' || target[i] == 0x7f || target[i] == '#')
            return head_reject(head, 400, "its target has a forbidden character");
    if (*target == '/')
        return true;
    if (text_equal(target, "*") && exchange_method_is(claims->exchange, "OPTIONS"))
        return true;
    return claim_url(claims, target);
}

/* A port stays if the guest gave one, since signatures cover the Host as it was written. */
static void rewrite_authority(const struct claims *claims, struct field *host)
{
    struct head *head = claims->head;
    char port[8];

    head->authority = head_store(head, claims->exchange->host, strlen(claims->exchange->host));
    if (claims->has_port) {
        snprintf(port, sizeof(port), ":%u", claims->exchange->session->flow->port);
        head_extend(head, &head->authority, port, strlen(port));
    }
    if (host)
        host->value = head->authority;
}

bool target_settle(struct exchange *exchange)
{
    struct head *head = &exchange->request.head;
    struct claims claims = {exchange, head};
    struct field *host = head_find(head, FIELD_HOST);
    struct span scheme = head->scheme, authority = head->authority;

    if (head_count(head, FIELD_HOST) > 1)
        return head_reject(head, 400, "it has more than one Host");
    if (!host && authority.size == 0)
        return head_reject(head, 400, "it has no Host");
    if (!claim_target(&claims) ||
        (authority.size > 0 && !claim_host(&claims, head_text(head, authority), authority.size)) ||
        (host && !claim_host(&claims, head_text(head, host->value), host->value.size)) ||
        (scheme.size > 0 && !claim_scheme(&claims, head_text(head, scheme), scheme.size)))
        return false;
    rewrite_authority(&claims, host);
    return true;
}
