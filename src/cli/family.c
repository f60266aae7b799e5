/*
 * `hutch snapshots`: the family tree. Of a snapshot's children, the one with the most descendants
 * goes straight below it, and only the others are indented:
 *
 *     * base
 *     |-* attempt
 *     | `-o sandbox
 *     * next
 *
 * So a chain of any length stays in one column, and n snapshots never take more than log2(n).
 */
#include "base/clock.h"
#include "base/list.h"
#include "base/map.h"
#include "base/mem.h"
#include "base/text.h"
#include "cli/flags.h"
#include "cli/json.h"
#include "cli/table.h"
#include "rpc/encode.h"
#include "rpc/value.h"

#include <stdio.h>

#define PAGE_SIZE_MAX 200

struct member {
    /* One of the two: */
    const struct hutch_snapshot *snapshot;
    const struct hutch_sandbox *sandbox;

    struct member *parent, *root;
    struct list node, sibling, children;
    size_t descendants;
    bool wanted; /* a root's */
};

struct family {
    struct list all; /* each after its parent */
    struct map snapshots;
    uint64_t now_ms;
    struct table table;
};

static void family_fini(struct family *family)
{
    list_each (member, &family->all, struct member, node) {
        rpc_value_free(member->snapshot);
        rpc_value_free(member->sandbox);
        free(member);
    }
    map_fini(&family->snapshots);
    table_fini(&family->table);
}

/* One whose parent has not been seen, because of a filter or a deletion, is a root. */
static struct member *add_member(struct family *family, const char *parent)
{
    struct member *member = mem_new(struct member);

    member->parent = parent ? map_get(&family->snapshots, map_text(parent)) : NULL;
    member->root = member->parent ? member->parent->root : member;
    list_init(&member->children);
    list_append(&family->all, &member->node);
    if (member->parent)
        list_append(&member->parent->children, &member->sibling);
    return member;
}

static int add_snapshots(struct cli *cli, struct hutch_snapshot_list_params params,
                         struct family *family)
{
    auto_result const struct hutch_snapshot_list_result *page = NULL;
    int more;

    while ((more = cli_next_page(cli, hutch_snapshot_list, params, page)) > 0) {
        for (size_t i = 0; i < page->snapshots.count; i++) {
            const struct hutch_snapshot *snapshot = page->snapshots.items[i];
            struct member *member = add_member(family, snapshot->parent);

            member->snapshot = rpc_value_copy(&rpc_type_snapshot, snapshot);
            map_put(&family->snapshots, map_text(snapshot->id), member);
        }
    }
    return more < 0 ? cli_fail_call(cli) : 0;
}

static int add_sandboxes(struct cli *cli, struct family *family)
{
    auto_result const struct hutch_sandbox_list_result *page = NULL;
    struct hutch_sandbox_list_params params = {.limit = PAGE_SIZE_MAX};
    int more;

    while ((more = cli_next_page(cli, hutch_sandbox_list, params, page)) > 0) {
        for (size_t i = 0; i < page->sandboxes.count; i++) {
            const struct hutch_sandbox *sandbox = page->sandboxes.items[i];

            add_member(family, sandbox->parent)->sandbox =
                rpc_value_copy(&rpc_type_sandbox, sandbox);
        }
    }
    return more < 0 ? cli_fail_call(cli) : 0;
}

/* Wants each tree that has what was named, or a snapshot of it. With no name, wants them all. */
static int choose(struct family *family, const char *name)
{
    const char *sandbox = name;
    bool found = !name;

    list_each (member, &family->all, struct member, node) {
        if (name && member->sandbox && text_equal(member->sandbox->name, name))
            sandbox = member->sandbox->id;
    }
    list_each (member, &family->all, struct member, node) {
        const struct hutch_snapshot *snapshot = member->snapshot;

        if (!name || (member->sandbox && text_equal(member->sandbox->id, sandbox)) ||
            (snapshot && (text_equal(snapshot->sandbox, sandbox) ||
                          text_equal(snapshot->id, name) || text_equal(snapshot->name, name))))
            found = member->root->wanted = true;
    }
    return found ? 0 : cli_fail("there is no sandbox or snapshot '%s'", name);
}

static void count_descendants(struct family *family)
{
    for (struct list *at = family->all.prev; at != &family->all; at = at->prev) {
        const struct member *member = container_of(at, struct member, node);

        if (member->parent)
            member->parent->descendants += member->descendants + 1;
    }
}

static const struct member *find_heir(const struct member *member)
{
    const struct member *heir = NULL;

    list_each (child, &member->children, struct member, sibling) {
        if (child->snapshot && (!heir || child->descendants >= heir->descendants))
            heir = child;
    }
    return heir;
}

static void add_age(struct family *family, uint64_t created_ms)
{
    table_add_duration(&family->table, (MAX(family->now_ms, created_ms) - created_ms) * 1000);
}

static void add_row(struct family *family, const struct member *member, const char *margin,
                    const char *joint)
{
    const struct hutch_snapshot *snapshot = member->snapshot;
    const struct hutch_sandbox *sandbox = member->sandbox;
    struct table *table = &family->table;

    if (sandbox) {
        table_add(table, "%s%so %s", margin, joint, sandbox->id);
        table_add_all(table, sandbox->name ?: "-", "sandbox",
                      rpc_enum_name(&rpc_enum_state, sandbox->state));
        add_age(family, sandbox->created_ms);
        table_add(table, "-");
        return;
    }
    table_add(table, "%s%s* %s", margin, joint, snapshot->id);
    table_add_all(table, snapshot->name ?: "-",
                  rpc_enum_name(&rpc_enum_snapshot_kind, snapshot->kind),
                  snapshot->disk_only      ? "disk-only"
                  : snapshot->incompatible ? "incompatible"
                                           : "full");
    add_age(family, snapshot->created_ms);
    table_add_size(table, howmany(snapshot->size_bytes, MiB));
}

/* Draws all that is below a member. NOLINTNEXTLINE(misc-no-recursion): log2(n) deep. */
static void draw_below(struct family *family, const struct member *member, const char *margin)
{
    for (const struct member *heir; member; member = heir) {
        heir = find_heir(member);
        list_each (child, &member->children, struct member, sibling) {
            bool last = !heir && child->sibling.next == &member->children;
            auto_free char *deeper = mem_printf("%s| ", margin);

            if (child == heir)
                continue;
            add_row(family, child, margin, last ? "`-" : "|-");
            draw_below(family, child, deeper);
        }
        if (heir)
            add_row(family, heir, margin, "");
    }
}

static void draw(struct family *family)
{
    struct table *table = &family->table;

    table_add_all(table, "ID", "NAME", "KIND", "STATE", "AGE", "SIZE");
    table->columns = table->count;
    family->now_ms = clock_unix_ms();
    count_descendants(family);
    list_each (root, &family->all, struct member, node) {
        if (!root->wanted || !root->snapshot)
            continue;
        if (table->count > table->columns)
            table_add_all(table, "", "", "", "", "", "");
        add_row(family, root, "", "");
        draw_below(family, root, "");
    }
    table_print(table);
}

static void list_plainly(struct family *family, bool json)
{
    json_auto_t *array = json_array();

    list_each (member, &family->all, struct member, node) {
        if (!member->snapshot || !member->root->wanted)
            continue;
        if (json)
            json_array_append_new(array, json_from_schema(&rpc_type_snapshot, member->snapshot));
        else
            puts(member->snapshot->id);
    }
    if (json)
        json_print(take_ptr(array));
}

static int flag_kind(const char *text, void *to, struct error *err)
{
    return flags_choose(&rpc_enum_snapshot_kind, text, to, err);
}

int cli_snapshots(struct cli *cli)
{
    auto_with(family_fini) struct family family = {0};
    struct hutch_snapshot_list_params params = {.limit = PAGE_SIZE_MAX};
    bool quiet = false, json = false;
    const struct flag flags[] = {
        {'l', "label", "KEY=VALUE", flag_label, &params.labels, "only those with this label"},
        {0, "kind", "KIND", flag_kind, &params.kind, "only those of this kind"},
        {'q', "quiet", NULL, flag_switch, &quiet, "print the snapshots' ids alone"},
        JSON_FLAG(&json),
        {0},
    };
    int status;

    list_init(&family.all);
    flags_parse(cli, flags, (struct operands){0, 1});
    if (quiet && json)
        flags_refuse(cli, "choose one of --quiet and --json");
    status = cli_connect(cli)
                 ?: add_snapshots(cli, params, &family)
                 ?: add_sandboxes(cli, &family) ?: choose(&family, cli->argv[0]);
    if (status == 0 && (quiet || json))
        list_plainly(&family, json);
    else if (status == 0)
        draw(&family);
    flags_free_pairs(&params.labels);
    return status;
}
