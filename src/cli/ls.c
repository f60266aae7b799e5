#include "base/clock.h"
#include "base/text.h"
#include "cli/flags.h"
#include "cli/json.h"
#include "cli/table.h"
#include "rpc/encode.h"

#define PAGE_SIZE_MAX 200

struct listing {
    bool quiet, json;
    struct table table;
    json_t *array;
};

static int flag_state(const char *text, void *to, struct error *err)
{
    return flags_choose(&rpc_enum_state, text, to, err);
}

/* One word, so that a script can still count columns. */
static void add_state(struct table *table, const struct hutch_sandbox *sandbox)
{
    table_add(table, "%s%s%s%s%s%s", rpc_enum_name(&rpc_enum_state, sandbox->state),
              sandbox->operation ? ">" : "", sandbox->operation ?: "", sandbox->held ? ",held" : "",
              sandbox->recovery ? ",recovered" : "", sandbox->problem ? ",problem" : "");
}

static void add_row(struct table *table, const struct hutch_sandbox *sandbox)
{
    uint64_t now_ms = MAX(clock_unix_ms(), sandbox->created_ms);

    table_add_all(table, sandbox->id, sandbox->name ?: "-");
    add_state(table, sandbox);
    table_add(table, "%s", sandbox->image);
    table_add(table, "%u", sandbox->cpus);
    table_add_size(table, sandbox->memory_mib);
    table_add_size(table, sandbox->disk_mib);
    table_add_duration(table, (now_ms - sandbox->created_ms) * 1000);
    table_add_pairs(table, &sandbox->labels);
}

static void add_sandbox(struct listing *listing, const struct hutch_sandbox *sandbox)
{
    if (listing->json)
        json_array_append_new(listing->array, json_from_schema(&rpc_type_sandbox, sandbox));
    else if (listing->quiet)
        table_add(&listing->table, "%s", sandbox->id);
    else
        add_row(&listing->table, sandbox);
}

static int add_pages(struct cli *cli, struct hutch_sandbox_list_params params,
                     struct listing *listing)
{
    auto_result const struct hutch_sandbox_list_result *page = NULL;
    int more;

    while ((more = cli_next_page(cli, hutch_sandbox_list, params, page)) > 0) {
        for (size_t i = 0; i < page->sandboxes.count; i++)
            add_sandbox(listing, page->sandboxes.items[i]);
    }
    return more < 0 ? cli_fail_call(cli) : 0;
}

int cli_ls(struct cli *cli)
{
    struct hutch_sandbox_list_params params = {.limit = PAGE_SIZE_MAX};
    struct listing listing = {0};
    const struct flag flags[] = {
        {'l', "label", "KEY=VALUE", flag_label, &params.labels, "only those with this label"},
        {0, "state", "STATE", flag_state, &params.state, "only those in this state"},
        {0, "image", "NAME", flag_text, &params.image, "only those of this image"},
        {'q', "quiet", NULL, flag_switch, &listing.quiet, "print ids alone"},
        JSON_FLAG(&listing.json),
        {0},
    };
    int status;

    flags_parse(cli, flags, (struct operands){0});
    if (listing.quiet && listing.json)
        flags_refuse(cli, "choose one of --quiet and --json");
    listing.array = json_array();
    if (!listing.quiet)
        table_add_all(&listing.table, "ID", "NAME", "STATE", "IMAGE", "CPUS", "MEMORY", "DISK",
                      "AGE", "LABELS");
    listing.table.columns = MAX(listing.table.count, 1);

    status = cli_connect(cli) ?: add_pages(cli, params, &listing);
    if (status == 0 && listing.json)
        json_print(take_ptr(listing.array));
    else if (status == 0)
        table_print(&listing.table);

    json_decref(listing.array);
    table_fini(&listing.table);
    flags_free_pairs(&params.labels);
    return status;
}
