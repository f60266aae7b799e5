/* The parts of a request's target. */
#pragma once

#include "base/error.h"

#include <hutch/types.h>

#define URL_PAIRS_MAX 64

struct url_query {
    struct hutch_pair items[URL_PAIRS_MAX];
    size_t count;
};

/* Undoes percent-encoding, in place. The result must be text: UTF-8, with no NUL. */
int url_decode(char *text, struct error *err);

/* Splits and decodes `a=1&b=2` in place, and points `query` into it. No key may come twice. */
int url_parse_query(char *text, struct url_query *query, struct error *err);

/* NULL if it is missing or empty. */
const char *url_query_get(const struct url_query *query, const char *key);
