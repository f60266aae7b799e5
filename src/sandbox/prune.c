/*
 * What is to go is first put out of everyone's reach, then measured together, and then removed. So
 * the figure is that of what really went. A dry run only measures.
 */
#include "sandbox/space.h"

#include "base/fs.h"
#include "base/mem.h"
#include "base/text.h"
#include "image/catalog.h"
#include "sandbox/lineage.h"
#include "tree/ledger.h"

#define ITEMS_SHOWN_MAX 1000

enum fate { FATE_KEPT, FATE_DOOMED };

struct victim {
    struct hutch_pruned item;
    char *path;
    struct snapshot *snapshot; /* a hold, unless this is a dry run */
    struct store_waiter erased;
    struct prune *prune;
    struct list node;
};

struct prune {
    struct job job;
    struct host *host;
    bool is_operator, dry_run;
    space_done_fn *done;
    void *arg;

    struct template_offer templates;
    struct list victims;
    struct map by_path; /* within the state folder */
    uint64_t freed_bytes;
    size_t awaited;
    struct error failure;
};

static struct victim *doom(struct prune *prune, enum hutch_space_part part, const char *path)
{
    struct victim *victim = mem_new(struct victim);

    victim->path = mem_strdup(path + strlen(prune->host->settings->state_dir));
    victim->item = (struct hutch_pruned){part, basename(victim->path)};
    victim->prune = prune;
    list_append(&prune->victims, &victim->node);
    map_put(&prune->by_path, map_text(victim->path), victim);
    return victim;
}

/* On a worker. */

static int doom_image(void *prune, const char *path, struct error *err)
{
    doom(prune, HUTCH_SPACE_PART_IMAGES, path);
    return 0;
}

static unsigned fate_of(void *arg, const char *path)
{
    const struct prune *prune = arg;
    const char *slash = strrchr(path, '/');

    if (map_get(&prune->by_path, map_text(path)) ||
        (slash && map_get(&prune->by_path, path, (size_t)(slash - path))))
        return FATE_DOOMED;
    return FATE_KEPT;
}

static int work(struct job *job, struct error *err)
{
    struct prune *prune = container_of(job, struct prune, job);
    const char *state_dir = prune->host->settings->state_dir;
    auto_with(ledger_fini) struct ledger ledger = {fate_of, prune, prune->host->vmm.reflinks};
    struct template_offer *templates = &prune->templates;

    template_offer_sift(templates);
    for (size_t i = 0; i < templates->count; i++) {
        if (!templates->items[i].pinned)
            doom(prune, HUTCH_SPACE_PART_TEMPLATES, templates->items[i].folder);
    }
    if ((prune->is_operator && catalog_each_unnamed(state_dir, doom_image, prune, err) < 0) ||
        (!list_empty(&prune->victims) && ledger_draw_up(&ledger, state_dir, err) < 0))
        return -1;
    prune->freed_bytes = ledger_exclusive(&ledger, LEDGER_SET(FATE_DOOMED));

    if (prune->dry_run || !prune->is_operator)
        return 0;
    catalog_collect(state_dir);
    while (template_offer_remove_next(templates, err))
        continue;
    return templates->failed ? -1 : 0;
}

/* On the loop. */

static void count_down(struct prune *prune, const struct error *err)
{
    const struct hutch_pruned *items[ITEMS_SHOWN_MAX];
    struct hutch_space_prune_result result = {{items}, .freed_bytes = prune->freed_bytes};

    if (err)
        prune->failure = *err;
    if (--prune->awaited > 0)
        return;
    list_each (victim, &prune->victims, struct victim, node) {
        if (result.count++ < ITEMS_SHOWN_MAX)
            items[result.items.count++] = &victim->item;
    }
    prune->done(prune->arg, prune->failure.code ? &prune->failure : NULL, &result);

    list_each (victim, &prune->victims, struct victim, node) {
        free(victim->path);
        free(victim);
    }
    map_fini(&prune->by_path);
    free(prune);
}

static void on_erased(struct store_waiter *waiter, const struct error *err)
{
    count_down(container_of(waiter, struct victim, erased)->prune, err);
}

static void on_worked(struct job *job, const struct error *err)
{
    struct prune *prune = container_of(job, struct prune, job);

    template_offer_end(&prune->templates);
    prune->awaited = 1;
    list_each (victim, &prune->victims, struct victim, node) {
        if (!victim->snapshot)
            continue;
        prune->awaited++;
        victim->erased.done = on_erased;
        snapshot_release_and_wait(victim->snapshot, &victim->erased);
    }
    count_down(prune, err);
}

/* Its listing is its only hold, so no sandbox will wake from it and nobody is reading it. */
static bool is_spent(const struct snapshot *snapshot)
{
    return snapshot->listed && snapshot->info->kind == HUTCH_SNAPSHOT_KIND_SUSPEND &&
           snapshot->holds == 1;
}

void space_prune(struct host *host, struct space_viewer viewer, bool dry_run, space_done_fn *done,
                 void *arg)
{
    struct prune *prune = mem_new(struct prune);

    *prune = (struct prune){
        {work, on_worked, viewer.due_us}, host, viewer.is_operator, dry_run, done, arg};
    list_init(&prune->victims);
    list_each (snapshot, &host->snapshots.all, struct snapshot, node) {
        struct victim *victim;

        if (!is_spent(snapshot) || !text_equal(snapshot->info->tenant, viewer.actor.tenant))
            continue;
        victim = doom(prune, HUTCH_SPACE_PART_SNAPSHOTS, snapshot->folder);
        if (!dry_run) {
            victim->snapshot = snapshot_hold(snapshot);
            lineage_delete(snapshot, viewer.actor.caller, "pruned");
        }
    }
    if (viewer.is_operator)
        template_offer_begin(&prune->templates, &host->templates, !dry_run);
    workers_submit(host->clerks, &prune->job);
}
