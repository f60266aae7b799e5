#include "gate/http/field.h"

#include <nghttp2/nghttp2.h>
#include <string.h>

#define NAME(text, kind)                                                                           \
    {                                                                                              \
        text, sizeof(text) - 1, kind                                                               \
    }

struct known {
    const char *text;
    size_t size;
    enum field_kind kind;
};

static const struct known names[] = {
    NAME("host", FIELD_HOST),
    NAME("content-length", FIELD_LENGTH),
    NAME("transfer-encoding", FIELD_CODING),
    NAME("connection", FIELD_CONNECTION),
    NAME("upgrade", FIELD_UPGRADE),
    NAME("te", FIELD_TE),
    NAME("cookie", FIELD_COOKIE),
    NAME("expect", FIELD_EXPECT),
    NAME("alt-svc", FIELD_ALT_SVC),

    NAME("authorization", FIELD_HEAD_ONLY),
    NAME("content-encoding", FIELD_HEAD_ONLY),
    NAME("content-range", FIELD_HEAD_ONLY),
    NAME("content-type", FIELD_HEAD_ONLY),
    NAME("location", FIELD_HEAD_ONLY),
    NAME("range", FIELD_HEAD_ONLY),
    NAME("set-cookie", FIELD_HEAD_ONLY),
    NAME("trailer", FIELD_HEAD_ONLY),

    NAME("http2-settings", FIELD_HOP),
    NAME("keep-alive", FIELD_HOP),
    NAME("proxy-authenticate", FIELD_HOP),
    NAME("proxy-authorization", FIELD_HOP),
    NAME("proxy-connection", FIELD_HOP),

    NAME("alt-used", FIELD_ROUTING),
    NAME("fastly-ff", FIELD_ROUTING),
    NAME("fastly-orig-host", FIELD_ROUTING),
    NAME("forwarded", FIELD_ROUTING),
    NAME("proxy", FIELD_ROUTING), /* CGI makes HTTP_PROXY of it */
    NAME("proxy-host", FIELD_ROUTING),
    NAME("x-backend-host", FIELD_ROUTING),
    NAME("x-host", FIELD_ROUTING),
    NAME("x-host-override", FIELD_ROUTING),
    NAME("x-http-destinationurl", FIELD_ROUTING),
    NAME("x-http-host-override", FIELD_ROUTING),
    NAME("x-http-method", FIELD_ROUTING),
    NAME("x-http-method-override", FIELD_ROUTING),
    NAME("x-matched-path", FIELD_ROUTING),
    NAME("x-method-override", FIELD_ROUTING),
    NAME("x-original-host", FIELD_ROUTING),
    NAME("x-original-method", FIELD_ROUTING),
    NAME("x-original-uri", FIELD_ROUTING),
    NAME("x-original-url", FIELD_ROUTING),
    NAME("x-override-url", FIELD_ROUTING),
    NAME("x-proxy-host", FIELD_ROUTING),
    NAME("x-proxy-url", FIELD_ROUTING),
    NAME("x-real-host", FIELD_ROUTING),
    NAME("x-rewrite-url", FIELD_ROUTING),
};

static const struct known prefixes[] = {
    NAME("x-envoy-original-", FIELD_ROUTING),
    NAME("x-forwarded", FIELD_ROUTING),
    NAME("x-middleware-", FIELD_ROUTING),
};

/* CGI and its heirs see no difference between X-Host, X_Host and X.Host. */
static int fold(char c)
{
    if (c >= 'A' && c <= 'Z')
        return c - 'A' + 'a';
    return (c >= 'a' && c <= 'z') || (c >= '0' && c <= '9') ? c : '-';
}

static bool resembles(const char *name, const struct known *known)
{
    for (size_t i = 0; i < known->size; i++)
        if (fold(name[i]) != known->text[i])
            return false;
    return true;
}

enum field_kind field_classify(const char *name, size_t size)
{
    for (const struct known *known = names; known < names + ARRAY_SIZE(names); known++) {
        if (size != known->size || !resembles(name, known))
            continue;
        if (known->kind == FIELD_HEAD_ONLY || strncasecmp(name, known->text, size) == 0)
            return known->kind;
        /* Content_Length must neither frame the body here, nor get the chance to elsewhere. */
        return FIELD_ROUTING;
    }
    for (const struct known *known = prefixes; known < prefixes + ARRAY_SIZE(prefixes); known++)
        if (size >= known->size && resembles(name, known))
            return known->kind;
    return FIELD_PLAIN;
}

bool field_name_is_valid(const char *name, size_t size)
{
    /* A method is a token in either case, and so is a name outside HTTP/2. */
    return nghttp2_check_method((const uint8_t *)name, size);
}

bool field_value_is_valid(const char *value, size_t size)
{
    return nghttp2_check_header_value((const uint8_t *)value, size);
}
