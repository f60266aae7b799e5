/* The cache of `hutch image build`: a snapshot after each RUN and COPY, named after its key. */
#include "cli/build.h"

#include "base/mem.h"
#include "base/text.h"
#include "builder/copy.h"
#include "cli/flags.h"
#include "cli/image.h"
#include "cli/json.h"
#include "cli/table.h"
#include "rpc/schema.h"

#include <stdio.h>

/* Changes when the same instruction comes to mean other files. */
#define KEY_VERSION 1
#define NAME_SIZE (sizeof "build-" + 32)
#define LABEL_SIZE 256

static const struct hutch_pair mark = {"hutch.build", "cache"};
#define STEP_LABEL "hutch.build.step"

static const char *name_of(char name[NAME_SIZE], const struct action *action)
{
    snprintf(name, NAME_SIZE, "build-%.32s", action->key);
    return name;
}

static void add_fact(struct buf *facts, const char *text)
{
    buf_printf(facts, "%zu:%s", strlen(text ?: ""), text ?: "");
}

static void make_key(struct action *action, const char *before)
{
    auto_buf struct buf facts = {0};

    buf_printf(&facts, "%s %d %d %s %zu ", before, action->kind, action->into_folder,
               action->content, action->words.count);
    add_fact(&facts, action->user);
    add_fact(&facts, action->path);
    add_fact(&facts, action->mode);
    for (size_t i = 0; i < action->words.count; i++)
        add_fact(&facts, action->words.items[i]);
    for (size_t i = 0; i < action->env.count; i++) {
        add_fact(&facts, action->env.items[i].key);
        add_fact(&facts, action->env.items[i].value);
    }
    digest_bytes(facts.data, facts.size, action->key);
}

int build_cache_prepare(struct build *build)
{
    const struct hutch_sandbox_create_params *size = &build->create;
    const char *before = arena_printf(&build->arena, "%d %s %u %u %u", KEY_VERSION, build->base->id,
                                      size->cpus, size->memory_mib, size->disk_mib);
    struct error err;

    for (size_t i = 0; i < build->script.count; i++) {
        struct action *action = &build->script.actions[i];

        if (action->kind != ACTION_RUN &&
            copy_pack(&build->context, action, NULL, action->content, &err) < 0)
            return build_fail(build, action, err.message);
        make_key(action, before);
        before = action->key;
    }
    return 0;
}

size_t build_cache_find(const struct build *build, const struct hutch_snapshot **snapshot)
{
    char name[NAME_SIZE];

    for (size_t count = build->no_cache ? 0 : build->script.count; count > 0; count--) {
        struct hutch_snapshot_ref ref = {name_of(name, &build->script.actions[count - 1])};

        if (hutch_snapshot_get(build->cli->hutch, &ref, snapshot) == 0)
            return count;
    }
    return 0;
}

void build_cache_store(const struct build *build, const struct action *action)
{
    struct hutch *hutch = build->cli->hutch;
    char name[NAME_SIZE], step[LABEL_SIZE];
    struct hutch_snapshot_create_params params = {
        .sandbox = build->sandbox->id,
        .name = name_of(name, action),
        .labels = {(struct hutch_pair[]){mark, {STEP_LABEL, step}}, 2},
    };

    /* A last one is kept so that the same build gives the same image. */
    if (action->kind == ACTION_WORKDIR && action != &build->script.actions[build->script.count - 1])
        return;
    snprintf(step, sizeof step, "%s", action->instruction->text);
    text_repair(step);
    if (build->no_cache)
        hutch_snapshot_delete(hutch, &(struct hutch_snapshot_ref){name}, NULL);
    if (hutch_snapshot_create(hutch, &params, NULL) < 0 &&
        hutch_last_error(hutch)->code != HUTCH_ERR_ALREADY_EXISTS)
        cli_say("this step is not cached: %s", hutch_last_error(hutch)->message);
}

static void add_row(struct table *table, const struct hutch_snapshot *snapshot)
{
    table_add(table, "%s", snapshot->id);
    table_add_size(table, howmany(snapshot->size_bytes, MiB));
    table_add_time(table, snapshot->created_ms);
    table_add(table, "%.60s", pairs_get(snapshot->labels, STEP_LABEL) ?: "");
}

int cli_image_cache(struct cli *cli)
{
    auto_table struct table table = {0};
    json_auto_t *array = json_array();
    auto_free char *cursor = NULL;
    bool clear = false, json = false;
    const struct flag flags[] = {
        {0, "clear", NULL, flag_switch, &clear, "delete what it lists"}, JSON_FLAG(&json), {0}};

    flags_parse(cli, flags, (struct operands){0});
    if (cli_connect(cli))
        return STATUS_FAILED;
    table_add_all(&table, "SNAPSHOT", "SIZE", "CREATED", "STEP");
    table.columns = table.count;
    do {
        struct hutch_snapshot_list_params params = {.labels = {&mark, 1}, .cursor = cursor};
        auto_result const struct hutch_snapshot_list_result *page = NULL;

        if (hutch_snapshot_list(cli->hutch, &params, &page) < 0)
            return cli_fail_call(cli);
        for (size_t i = 0; i < page->snapshots.count; i++) {
            const struct hutch_snapshot *snapshot = page->snapshots.items[i];

            if (clear && hutch_snapshot_delete(
                             cli->hutch, &(struct hutch_snapshot_ref){snapshot->id}, NULL) < 0)
                return cli_fail_call(cli);
            json_array_append_new(array, json_from_schema(&rpc_type_snapshot, snapshot));
            add_row(&table, snapshot);
        }
        free(cursor);
        cursor = mem_strdup(page->next);
    } while (cursor);

    if (json)
        json_print(take_ptr(array));
    else
        table_print(&table);
    return 0;
}
