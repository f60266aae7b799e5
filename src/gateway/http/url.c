#include "gateway/http/url.h"

#include "base/text.h"

#include <ctype.h>

int url_decode(char *text, struct error *err)
{
    char *to = text;

    for (const char *from = text; *from; to++) {
        if (*from != '%') {
            *to = *from++;
        } else if (isxdigit((uint8_t)from[1]) && isxdigit((uint8_t)from[2])) {
            *to = (char)strtoul((char[]){from[1], from[2], '\0'}, NULL, 16);
            from += 3;
        } else {
            return error_set(err, HUTCH_ERR_INVALID_ARGUMENT, "the URL has a stray '%%'");
        }
    }
    *to = '\0';
    if (text + strlen(text) != to || !text_is_utf8(text, (size_t)(to - text)))
        return error_set(err, HUTCH_ERR_INVALID_ARGUMENT, "the URL has a NUL, or is not UTF-8");
    return 0;
}

static const struct hutch_pair *find(const struct url_query *query, const char *key)
{
    for (size_t i = 0; i < query->count; i++) {
        if (text_equal(query->items[i].key, key))
            return &query->items[i];
    }
    return NULL;
}

int url_parse_query(char *text, struct url_query *query, struct error *err)
{
    query->count = 0;
    for (char *plus = text; (plus = strchr(plus, '+'));)
        *plus = ' ';
    for (char *key; (key = strtok_r(NULL, "&", &text));) {
        char *value = strchrnul(key, '=');

        if (*value)
            *value++ = '\0';
        if (url_decode(value, err) < 0 || url_decode(key, err) < 0)
            return -1;
        if (find(query, key))
            return error_set(err, HUTCH_ERR_INVALID_ARGUMENT, "the query has '%s' twice", key);
        if (query->count == URL_PAIRS_MAX)
            return error_set(err, HUTCH_ERR_INVALID_ARGUMENT, "the query has over %d parameters",
                             URL_PAIRS_MAX);
        query->items[query->count++] = (struct hutch_pair){key, value};
    }
    return 0;
}

const char *url_query_get(const struct url_query *query, const char *key)
{
    const struct hutch_pair *pair = find(query, key);

    return pair && pair->value[0] ? pair->value : NULL;
}
