/* How the API's lists come in pages. The token is the daemon's cursor. */
#pragma once

#include "gateway/errand.h"

#define PAGE_KEYS "limit", "nextToken"

/* From the query. May refuse. */
bool page_read(struct errand *errand, uint32_t *limit, const char **cursor);

/* `next` is NULL on the last. */
void page_reply(struct errand *errand, json_t *items, const char *next);
