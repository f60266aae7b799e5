#include "sandbox/checkpoints.h"

#include "base/clock.h"
#include "sandbox/capture.h"
#include "sandbox/lineage.h"
#include "sandbox/sandbox.h"

static void thin_out(struct sandbox *sandbox)
{
    struct retention retention = {sandbox->checkpoints.tiers, sandbox->info->checkpoints.count};
    struct list *all = &sandbox->host->snapshots.all;

    for (struct list *node = all->prev; node != all && retention.count > 0;) {
        struct snapshot *snapshot = container_of(node, struct snapshot, node);

        node = node->prev;
        if (lineage_is(snapshot, sandbox->info->id, HUTCH_SNAPSHOT_KIND_CHECKPOINT) &&
            !retention_wants(&retention, snapshot->info->created_ms) && !lineage_sleeper(snapshot))
            lineage_delete(snapshot, CALLER_DAEMON, "retention");
    }
}

static void on_taken(struct task *task, const struct error *err)
{
    struct sandbox *sandbox = task->sandbox;

    sandbox_note_problem(task, err);
    sandbox->uses.changed |= err || !task->snapshot;
    if (!err && task->snapshot) {
        sandbox->checkpoints.taken_ms = task->snapshot->info->created_ms;
        thin_out(sandbox);
    }
    /* From its end, so that one that takes longer than its period leaves the guest time to run. */
    sandbox->checkpoints.tried_ms = clock_unix_ms();
    checkpoints_review(sandbox);
}

/* When the next is to be taken, or 0. */
static uint64_t next_at_ms(const struct sandbox *sandbox)
{
    uint64_t every_ms = UINT64_MAX;

    if (sandbox->info->checkpoints.count == 0 || !sandbox_has_machine(sandbox))
        return 0;
    for (size_t i = 0; i < sandbox->info->checkpoints.count; i++)
        every_ms = MIN(every_ms, sandbox->checkpoints.tiers[i].every_ms);
    return sandbox->checkpoints.tried_ms + every_ms;
}

static bool is_due(const struct task *task)
{
    uint64_t at_ms = next_at_ms(task->sandbox);

    return at_ms && clock_unix_ms() >= at_ms;
}

/* A guest that is too busy to answer has surely changed. */
static void on_surveyed(struct task *task, const struct error *err)
{
    struct sandbox *sandbox = task->sandbox;
    struct uses *uses = &sandbox->uses;

    if (!is_due(task) || (!uses->changed && (!err || err->code != HUTCH_ERR_TIMEOUT))) {
        sandbox->checkpoints.tried_ms = clock_unix_ms();
        checkpoints_review(sandbox);
        return;
    }
    uses->changed = false;
    *task = (struct task){&task_snapshot, on_taken, CALLER_DAEMON,
                          "schedule",     is_due,   .purpose = HUTCH_SNAPSHOT_KIND_CHECKPOINT};
    task_submit(task, sandbox);
}

static void on_timer(struct ev_loop *loop, ev_timer *watcher, int events)
{
    struct sandbox *sandbox = container_of(watcher, struct sandbox, checkpoints.timer);

    sandbox->checkpoints.task = (struct task){&task_survey, on_surveyed};
    task_submit(&sandbox->checkpoints.task, sandbox);
}

void checkpoints_review(struct sandbox *sandbox)
{
    struct checkpoints *checkpoints = &sandbox->checkpoints;

    sandbox_arm(sandbox, &checkpoints->timer,
                task_is_pending(&checkpoints->task) ? 0 : next_at_ms(sandbox));
}

void checkpoints_set(struct sandbox *sandbox, const struct hutch_tier *const *tiers, size_t count)
{
    struct checkpoints *checkpoints = &sandbox->checkpoints;

    count = MIN(count, TIERS_MAX);
    for (size_t i = 0; i < count; i++) {
        checkpoints->tiers[i] = *tiers[i];
        checkpoints->items[i] = &checkpoints->tiers[i];
    }
    sandbox->info->checkpoints.items = count ? checkpoints->items : NULL;
    sandbox->info->checkpoints.count = count;
}

void checkpoints_init(struct sandbox *sandbox)
{
    struct checkpoints *checkpoints = &sandbox->checkpoints;

    ev_init(&checkpoints->timer, on_timer);
    checkpoints->taken_ms = checkpoints->tried_ms = clock_unix_ms();
    checkpoints_set(sandbox, sandbox->info->checkpoints.items, sandbox->info->checkpoints.count);
}

void checkpoints_fini(struct sandbox *sandbox)
{
    ev_timer_stop(sandbox->host->loop, &sandbox->checkpoints.timer);
}
