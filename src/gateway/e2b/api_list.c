/* Listing sandboxes. The daemon filters by labels, and the rest is done here, a page at a time. */
#include "gateway/e2b/routes.h"

#include "base/mem.h"
#include "base/text.h"
#include "gateway/e2b/describe.h"
#include "gateway/e2b/page.h"
#include "gateway/fields.h"

#include <time.h>

struct listing {
    struct hutch_sandbox_list_params params;
    struct url_query labels;
    bool running, paused;
    const char *template;
    int64_t after_ms;
};

static bool is_wanted(const struct listing *listing, const struct hutch_sandbox *sandbox)
{
    return state_of(sandbox) && (is_paused(sandbox) ? listing->paused : listing->running) &&
           (int64_t)sandbox->created_ms >= listing->after_ms &&
           (!listing->template || text_equal(listing->template, template_of(sandbox)));
}

static void on_page(void *arg, const struct hutch_error *error,
                    const struct hutch_sandbox_list_result *page)
{
    struct errand *errand = arg;
    struct listing *listing = errand->state;

    if (errand_has_failed(errand, error))
        return;
    for (size_t i = 0; i < page->sandboxes.count; i++) {
        if (is_wanted(listing, page->sandboxes.items[i])) {
            json_array_append_new(errand->body, describe_sandbox(errand, page->sandboxes.items[i]));
            listing->params.limit--;
        }
    }
    listing->params.cursor = page->next;
    if (page->next && listing->params.limit > 0 && !errand_is_over(errand))
        errand_await(errand,
                     hutch_sandbox_list_async(errand->hutch, &listing->params, on_page, errand));
    else
        page_reply(errand, take_ptr(errand->body), page->next);
}

/* The pairs are a query within the query, and the SDKs encode each key and value once more. */
static int read_metadata(char *text, struct listing *listing, struct error *err)
{
    struct url_query *labels = &listing->labels;

    if (text && url_parse_query(text, labels, err) < 0)
        return -1;
    for (size_t i = 0; i < labels->count; i++) {
        if (url_decode((char *)labels->items[i].key, err) < 0 ||
            url_decode((char *)labels->items[i].value, err) < 0)
            return -1;
    }
    listing->params.labels = (struct hutch_pairs){labels->items, labels->count};
    return 0;
}

static int read_states(char *text, struct listing *listing, struct error *err)
{
    listing->running = listing->paused = !text;
    for (const char *state; (state = strsep(&text, ","));) {
        if (!text_equal(state, "running") && !text_equal(state, "paused"))
            return error_set(err, HUTCH_ERR_INVALID_ARGUMENT, "a state is 'running' or 'paused'");
        *(state[0] == 'r' ? &listing->running : &listing->paused) = true;
    }
    return 0;
}

static int read_time(const char *text, int64_t *unix_ms, struct error *err)
{
    struct tm time = {0}, zone = {0};
    const char *rest = text ? strptime(text, "%Y-%m-%dT%H:%M:%S", &time) : "Z";
    int64_t ms = 0, unit = 100;

    if (rest && *rest == '.') {
        for (rest++; *rest >= '0' && *rest <= '9'; rest++, unit /= 10)
            ms += (*rest - '0') * unit;
    }
    if (!rest || !text_equal(strptime(rest, "%z", &zone), ""))
        return error_set(err, HUTCH_ERR_INVALID_ARGUMENT, "a time is like 2030-01-31T12:00:00Z");
    *unix_ms = text ? (timegm(&time) - zone.tm_gmtoff) * 1000 + ms : 0;
    return 0;
}

static int read_filters(const struct url_query *query, struct listing *listing, struct error *err)
{
    const char *order = url_query_get(query, "order") ?: "desc";

    listing->template = url_query_get(query, "template");
    listing->params.newest_first = text_equal(order, "desc");
    if (!listing->params.newest_first && !text_equal(order, "asc"))
        return error_set(err, HUTCH_ERR_INVALID_ARGUMENT, "the order is 'asc' or 'desc'");
    return read_metadata((char *)url_query_get(query, "metadata"), listing, err)
               ?: read_states((char *)url_query_get(query, "state"), listing, err)
               ?: read_time(url_query_get(query, "startedAfter"), &listing->after_ms, err);
}

void api_list(struct errand *errand)
{
    struct listing *listing = errand_new_state(errand, struct listing);
    struct error err;

    if (!fields_check_query(errand, "metadata", "state", "startedAfter", "template", "order",
                            PAGE_KEYS) ||
        !page_read(errand, &listing->params.limit, &listing->params.cursor))
        return;
    if (read_filters(&errand->query, listing, &err) < 0) {
        errand_fail(errand, err.code, err.message);
        return;
    }
    json_decref(errand->body);
    errand->body = json_array();
    errand_await(errand,
                 hutch_sandbox_list_async(errand->hutch, &listing->params, on_page, errand));
}
