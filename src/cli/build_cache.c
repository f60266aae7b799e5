/* The cache of `hutch image build`: a snapshot after each RUN and COPY, named after its key. */
#include "cli/build.h"

#include "base/text.h"
#include "builder/copy.h"
#include "cli/flags.h"
#include "cli/image.h"
#include "cli/json.h"
#include "cli/table.h"
#include "rpc/encode.h"
#include "rpc/schema.h"
#include "rpc/value.h"

#include <stdio.h>

/* Changes when the same instruction comes to mean other files. */
#define KEY_VERSION 1
#define NAME_SIZE (sizeof "build-" + 32)
#define LABEL_SIZE 256

static const struct hutch_pair mark = {"hutch.build", "cache"};
#define STEP_LABEL "hutch.build.step"
/* On an entry that a build ended with: the image that it made, and a digest of that one's config.
 */
#define IMAGE_LABEL "hutch.build.image"
#define CONFIG_LABEL "hutch.build.config"

static const char *name_of(char name[NAME_SIZE], const struct action *action)
{
    snprintf(name, NAME_SIZE, "build-%.32s", action->key);
    return name;
}

static void add_fact(struct buf *facts, const char *text)
{
    buf_printf(facts, "%zu:%s", strlen(text ?: ""), text ?: "");
}

static void add_facts(struct buf *facts, struct hutch_strings texts)
{
    buf_printf(facts, "[%zu]", texts.count);
    for (size_t i = 0; i < texts.count; i++)
        add_fact(facts, texts.items[i]);
}

static void make_key(const struct build *build, struct action *action, const char *before)
{
    auto_buf struct buf facts = {0};

    buf_printf(&facts, "%s %d %d %s ", before, action->kind, action->into_folder, action->content);
    add_fact(&facts, action->user);
    add_fact(&facts, action->path);
    add_fact(&facts, action->mode);
    add_facts(&facts, action->words);
    /* A command that reaches nothing may still exit with 0, as `apt-get update` does. */
    if (action->kind == ACTION_RUN) {
        add_facts(&facts, build->create.allow);
        add_facts(&facts, build->create.deny);
        add_facts(&facts, build->create.secrets);
    }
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
        make_key(build, action, before);
        before = action->key;
    }
    return 0;
}

/* A snapshot that has only the name is somebody's own, which no listing of the cache would show. */
static const struct hutch_snapshot *find_entry(const struct build *build,
                                               const struct action *action)
{
    auto_result const struct hutch_snapshot *found = NULL;
    char name[NAME_SIZE];
    struct hutch_snapshot_ref ref = {name_of(name, action)};

    if (hutch_snapshot_get(build->cli->hutch, &ref, &found) < 0 ||
        !text_equal(pairs_get(found->labels, mark.key), mark.value))
        return NULL;
    return take_ptr(found);
}

static void drop_entry(const struct build *build, const struct action *action)
{
    auto_result const struct hutch_snapshot *entry = find_entry(build, action);

    if (entry)
        hutch_snapshot_delete(build->cli->hutch, &(struct hutch_snapshot_ref){entry->id}, NULL);
}

/* All go at once, or a build that stops half way would leave later ones for the next to find. */
size_t build_cache_find(const struct build *build, const struct hutch_snapshot **snapshot)
{
    for (size_t count = build->script.count; count > 0; count--) {
        if (build->no_cache)
            drop_entry(build, &build->script.actions[count - 1]);
        else if ((*snapshot = find_entry(build, &build->script.actions[count - 1])))
            return count;
    }
    return 0;
}

static const char *digest_config(const struct build *build, char digest[DIGEST_SIZE])
{
    auto_buf struct buf encoded = {0};

    rpc_encode(&encoded, &rpc_type_image_config, &build->script.config);
    digest_bytes(encoded.data, encoded.size, digest);
    return digest;
}

/* `image` may be NULL. */
static void add_entry(const struct build *build, const struct action *action, const char *image)
{
    struct hutch *hutch = build->cli->hutch;
    char name[NAME_SIZE], step[LABEL_SIZE], config[DIGEST_SIZE];
    const struct hutch_pair labels[] = {
        mark,
        {STEP_LABEL, step},
        {IMAGE_LABEL, image},
        {CONFIG_LABEL, digest_config(build, config)},
    };
    struct hutch_snapshot_create_params params = {
        .sandbox = build->sandbox->id,
        .name = name_of(name, action),
        .labels = {labels, image ? ARRAY_SIZE(labels) : 2},
    };

    snprintf(step, sizeof step, "%s", action->instruction->text);
    text_repair(step);
    if (hutch_snapshot_create(hutch, &params, NULL) < 0 &&
        hutch_last_error(hutch)->code != HUTCH_ERR_ALREADY_EXISTS)
        cli_say("this step is not cached: %s", hutch_last_error(hutch)->message);
}

void build_cache_store(const struct build *build, const struct action *action)
{
    if (action->kind != ACTION_WORKDIR)
        add_entry(build, action, NULL);
}

/* A snapshot's labels never change, so it is taken again. */
void build_cache_remember(const struct build *build, const struct hutch_image *image)
{
    const struct script *script = &build->script;

    if (script->count == 0)
        return;
    drop_entry(build, &script->actions[script->count - 1]);
    add_entry(build, &script->actions[script->count - 1], image->id);
}

const struct hutch_image *build_cache_recall(const struct build *build,
                                             const struct hutch_snapshot *last)
{
    struct hutch_image_tag_params params = {pairs_get(last->labels, IMAGE_LABEL), build->name};
    auto_result const struct hutch_image *image = NULL;
    char config[DIGEST_SIZE];

    if (!text_equal(pairs_get(last->labels, CONFIG_LABEL), digest_config(build, config)) ||
        hutch_image_tag(build->cli->hutch, &params, &image) < 0)
        return NULL;
    return rpc_value_copy(&rpc_type_image, image);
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
    auto_result const struct hutch_snapshot_list_result *page = NULL;
    struct hutch_snapshot_list_params params = {.labels = {&mark, 1}};
    int more;
    bool clear = false, json = false;
    const struct flag flags[] = {
        {0, "clear", NULL, flag_switch, &clear, "delete what it lists"}, JSON_FLAG(&json), {0}};

    flags_parse(cli, flags, (struct operands){0});
    if (cli_connect(cli))
        return STATUS_FAILED;
    table_add_all(&table, "SNAPSHOT", "SIZE", "CREATED", "STEP");
    table.columns = table.count;
    while ((more = cli_next_page(cli, hutch_snapshot_list, params, page)) > 0) {
        for (size_t i = 0; i < page->snapshots.count; i++) {
            const struct hutch_snapshot *snapshot = page->snapshots.items[i];

            if (clear && hutch_snapshot_delete(
                             cli->hutch, &(struct hutch_snapshot_ref){snapshot->id}, NULL) < 0)
                return cli_fail_call(cli);
            json_array_append_new(array, json_from_schema(&rpc_type_snapshot, snapshot));
            add_row(&table, snapshot);
        }
    }
    if (more < 0)
        return cli_fail_call(cli);

    if (json)
        json_print(take_ptr(array));
    else
        table_print(&table);
    return 0;
}
