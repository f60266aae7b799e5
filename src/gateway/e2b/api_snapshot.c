/* Snapshots, which to E2B are a kind of template. */
#include "gateway/e2b/routes.h"

#include "base/text.h"
#include "gateway/e2b/page.h"
#include "gateway/fields.h"

static json_t *describe(const struct hutch_snapshot *snapshot)
{
    return json_pack("{s:s, s:[s*]}", "snapshotID", snapshot->id, "names", snapshot->name);
}

static void on_taken(void *arg, const struct hutch_error *error,
                     const struct hutch_snapshot *snapshot)
{
    if (!errand_has_failed(arg, error))
        errand_reply(arg, 201, describe(snapshot));
}

void api_take_snapshot(struct errand *errand)
{
    struct hutch_snapshot_create_params params = {errand->sandbox};
    bool with_memory = true;

    if (!fields_read(errand, errand->body, {"name", FIELD_TEXT, &params.name},
                     {"memory", FIELD_SWITCH, &with_memory}))
        return;
    params.disk_only = !with_memory;
    errand_await(errand, hutch_snapshot_create_async(errand->hutch, &params, on_taken, errand));
}

static void on_page(void *arg, const struct hutch_error *error,
                    const struct hutch_snapshot_list_result *page)
{
    json_t *items;

    if (errand_has_failed(arg, error))
        return;
    items = json_array();
    for (size_t i = 0; i < page->snapshots.count; i++)
        json_array_append_new(items, describe(page->snapshots.items[i]));
    page_reply(arg, items, page->next);
}

static void on_named(void *arg, const struct hutch_error *error,
                     const struct hutch_snapshot *snapshot)
{
    struct errand *errand = arg;

    if (errand_has_failed(errand, unless(error, HUTCH_ERR_SNAPSHOT_NOT_FOUND)))
        return;
    if (snapshot && errand->sandbox[0] && !text_equal(snapshot->sandbox, errand->sandbox))
        snapshot = NULL;
    page_reply(errand, json_pack("[o*]", snapshot ? describe(snapshot) : NULL), NULL);
}

void api_list_snapshots(struct errand *errand)
{
    const char *of = url_query_get(&errand->query, "sandboxID");
    struct hutch_snapshot_ref named = {url_query_get(&errand->query, "name")};
    struct hutch_snapshot_list_params params = {of ? errand->sandbox : NULL,
                                                HUTCH_SNAPSHOT_KIND_MANUAL};

    if (!fields_check_query(errand, "sandboxID", "name", PAGE_KEYS) ||
        !page_read(errand, &params.limit, &params.cursor) ||
        (of && !errand_aim(errand, errand->account, of)))
        return;
    errand_await(errand, named.snapshot
                             ? hutch_snapshot_get_async(errand->hutch, &named, on_named, errand)
                             : hutch_snapshot_list_async(errand->hutch, &params, on_page, errand));
}

static void on_deleted(void *arg, const struct hutch_error *error, const struct hutch_empty *empty)
{
    if (!errand_has_failed(arg, error))
        errand_reply(arg, 204, NULL);
}

void api_delete_snapshot(struct errand *errand)
{
    struct hutch_snapshot_ref ref = {errand->operand};

    if (!text_is_name(ref.snapshot))
        errand_refuse(errand, FAULT_NOT_FOUND, "there is no such snapshot");
    else
        errand_await(errand, hutch_snapshot_delete_async(errand->hutch, &ref, on_deleted, errand));
}
