#include "gateway/e2b/page.h"

#include "base/text.h"
#include "base/units.h"

#define PAGE_MAX 200

bool page_read(struct errand *errand, uint32_t *limit, const char **cursor)
{
    struct error err;
    uint64_t count;

    if (units_count(url_query_get(&errand->query, "limit") ?: "100", 1, PAGE_MAX, &count, &err) < 0)
        return errand_refuse(errand, FAULT_INVALID, "limit: %s", err.message);
    *limit = (uint32_t)count;
    *cursor = url_query_get(&errand->query, "nextToken");
    return true;
}

void page_reply(struct errand *errand, json_t *items, const char *next)
{
    if (next && text_is_name(next) && !errand_is_over(errand))
        exchange_add_header(errand->exchange, "X-Next-Token", next);
    errand_reply(errand, 200, items);
}
