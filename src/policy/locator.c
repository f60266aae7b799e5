#include "policy/locator.h"

#include "base/mem.h"
#include "base/text.h"
#include "base/units.h"

#include <strings.h>

#define QUOTED_MAX 120

static const struct {
    const char *text;
    uint16_t port;
} schemes[] = {
    [SCHEME_NONE] = {"", 0},
    [SCHEME_HTTP] = {"http://", PORT_HTTP},
    [SCHEME_HTTPS] = {"https://", PORT_HTTPS},
    [SCHEME_TLS] = {"tls://", PORT_HTTPS},
    [SCHEME_TCP] = {"tcp://", 0},
    [SCHEME_UDP] = {"udp://", 0},
};

const char *scheme_text(enum scheme scheme)
{
    return schemes[scheme].text;
}

uint16_t scheme_port(enum scheme scheme)
{
    return schemes[scheme].port;
}

static int take_scheme(struct locator *locator, const char **text, struct error *err)
{
    for (enum scheme scheme = SCHEME_HTTP; scheme < ARRAY_SIZE(schemes); scheme++) {
        size_t size = strlen(scheme_text(scheme));

        if (strncasecmp(*text, scheme_text(scheme), size) == 0) {
            locator->scheme = scheme;
            *text += size;
            return 0;
        }
    }
    if (text_starts(*text + strcspn(*text, ":/"), ":/"))
        return error_set(err, HUTCH_ERR_INVALID_ARGUMENT,
                         "the schemes are http://, https://, tls://, tcp:// and udp://; a "
                         "WebSocket counts as HTTP, and other protocols need tcp://NAME:PORT");
    return 0;
}

/* The size of HOST[:PORT]. Outside a web URL, a '/' after an address begins its "/BITS". */
static size_t authority_size(const struct locator *locator, const char *text)
{
    size_t size = strcspn(text, "/?#");
    bool web = locator->scheme == SCHEME_HTTP || locator->scheme == SCHEME_HTTPS;

    if (!web && size > 0 && text[size] == '/' && strspn(text, "0123456789.") == size)
        size += 1 + strcspn(text + size + 1, "/?#");
    return size;
}

static int split_authority(struct locator *locator, char *text, struct error *err)
{
    char *colon = strrchr(text, ':'), *bracket = strchr(text, ']');
    uint64_t port = 0;

    if (strchr(text, '@'))
        return error_set(err, HUTCH_ERR_INVALID_ARGUMENT,
                         "a user or a password has no place here; begin the host after the '@'");
    if (text[0] == '[' && bracket && (!bracket[1] || bracket + 1 == colon)) {
        colon = bracket[1] ? colon : NULL;
        *bracket = '\0';
        text++;
    } else if (colon != strchr(text, ':')) {
        colon = NULL; /* IPv6, without brackets */
    }
    if (colon) {
        *colon = '\0';
        if (units_count(colon + 1, 1, UINT16_MAX, &port, err) < 0)
            return error_set(err, HUTCH_ERR_INVALID_ARGUMENT,
                             "a port is one number from 1 to 65535, as in example.com:8443");
    }
    locator->host = text;
    locator->port = (uint16_t)port;
    locator->numeric =
        strchr(text, ':') || (*text && strspn(text, "0123456789.") == strcspn(text, "/"));
    return 0;
}

int locator_parse(struct locator *locator, const char *text, struct error *err)
{
    size_t size;

    *locator = (struct locator){0};
    if (take_scheme(locator, &text, err) < 0)
        return -1;
    size = authority_size(locator, text);
    locator->storage = mem_printf("%.*s %s", (int)size, text, text + size);
    locator->storage[size] = '\0';
    locator->path = locator->storage + size + 1;
    return split_authority(locator, locator->storage, err);
}

void locator_fini(struct locator *locator)
{
    free(take_ptr(locator->storage));
}

/* The size of the blank at one end of the text, or 0. */
static size_t blank_size(const char *text, size_t size, bool at_end)
{
    static const char *const blanks[] = {
        " ",      "\t",     "\r",     "\n",     "\u00a0", "\u2002", "\u2003", "\u2007",
        "\u2009", "\u200b", "\u200e", "\u200f", "\u202f", "\u2060", "\u3000", "\ufeff",
    };

    for (size_t i = 0; i < ARRAY_SIZE(blanks); i++) {
        size_t length = strlen(blanks[i]);

        if (length <= size && memcmp(at_end ? text + size - length : text, blanks[i], length) == 0)
            return length;
    }
    return 0;
}

char *locator_trim(const char *text)
{
    size_t size = strlen(text), blank;

    while ((blank = blank_size(text, size, false))) {
        text += blank;
        size -= blank;
    }
    while ((blank = blank_size(text, size, true)))
        size -= blank;
    return mem_check(strndup(text, size));
}

int locator_blame(struct error *err, const char *what, const char *text)
{
    auto_buf struct buf quoted = {0};
    const char *scheme_end = strstr(text, "://"), *host = scheme_end ? scheme_end + 3 : text;
    const char *at = memrchr(host, '@', strcspn(host, "/"));
    bool cut;

    /* Messages get logged, and what comes before an '@' may be a password. */
    if (at) {
        text_escape(&quoted, text, (size_t)(host - text), "", "");
        buf_printf(&quoted, "...");
        text = at;
    }
    text_escape(&quoted, text, strlen(text), "", "");
    cut = quoted.size > QUOTED_MAX;
    error_prefix(err, "%s '%.*s%s'", what, QUOTED_MAX, buf_text(&quoted), cut ? "..." : "");
    text_repair(err->message);
    return -1;
}
