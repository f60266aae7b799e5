#include "sandbox/pool.h"

#include "base/log.h"
#include "base/mem.h"
#include "base/text.h"
#include "sandbox/host.h"

#include <sys/sysinfo.h>

/* Lets a sandbox that has just been claimed run its first command before the refill competes. */
#define REVIEW_DELAY_S 0.02
#define RETRY_S 5.0

/* One machine of a pool. */
struct spare {
    struct host *host;
    struct pool *pool; /* NULL once it is leaving */
    struct list node;
    char *tenant, *image_name;
    struct snapshot *snapshot; /* a hold, in place of an image */
    struct vmm_size size;

    struct op op;
    struct claim claim;
    struct image *image;
    struct template_use template_use;
    struct machine *machine;
};

static struct spare *spare_of(struct op *op)
{
    return container_of(op, struct spare, op);
}

static struct vmm_size size_of(const struct pool *pool)
{
    return (struct vmm_size){pool->info.cpus, pool->info.memory_mib, pool->info.disk_mib};
}

static void set_problem(struct pool *pool, const struct error *err)
{
    pool->info.problem = err ? pool->problem.message : NULL;
    if (err) {
        pool->problem = *err;
        text_repair(pool->problem.message);
    }
}

static void discard(struct spare *spare);

static void on_machine_failure(void *arg, const struct error *err)
{
    struct spare *spare = arg;

    log_warn("pooled machine failed", "machine", spare->machine->vmm.id, "error", err->message);
    discard(spare);
}

static int find_image(struct op *op, struct error *err)
{
    struct spare *spare = spare_of(op);

    if (spare->snapshot)
        return snapshot_check(spare->snapshot, true, err);
    spare->image =
        image_find(spare->host->settings->state_dir, spare->tenant, spare->image_name, err);
    return spare->image ? 0 : -1;
}

static void acquire_template(struct op *op)
{
    struct spare *spare = spare_of(op);

    if (spare->snapshot)
        op_done(op, NULL);
    else
        template_acquire(&spare->host->templates, &spare->template_use, spare->image, spare->size,
                         op);
}

static void forget_template(struct op *op)
{
    template_release(&spare_of(op)->template_use, NULL);
}

static void restore(struct op *op)
{
    struct spare *spare = spare_of(op);

    spare->machine = machine_new(spare->host, spare->size, on_machine_failure, spare);
    if (spare->snapshot)
        machine_start_snapshot(spare->machine, spare->snapshot, spare->snapshot->info->disk_only,
                               op);
    else
        machine_start_template(spare->machine, spare->image, &spare->template_use, op);
}

static void park(struct op *op)
{
    machine_park(spare_of(op)->machine, !spare_of(op)->snapshot, op);
}

static void forget_machine(struct op *op)
{
    machine_forget(spare_of(op)->machine);
}

static void destroy_machine(struct op *op)
{
    machine_destroy(spare_of(op)->machine, &op->err, op);
}

/* clang-format off */
static const struct step fill_steps[] = {
    {"image",    .work = find_image},
    {"template", .run = acquire_template, .cancel = forget_template},
    {"restore",  .run = restore,          .cancel = forget_machine, .undo = destroy_machine},
    {"park",     .run = park,             .cancel = forget_machine},
};
/* clang-format on */

static void leave_pool(struct spare *spare)
{
    if (!spare->pool)
        return;
    spare->pool->count--;
    spare->pool->info.ready -= !op_busy(&spare->op) && !spare->op.failed;
    spare->pool = NULL;
    list_remove(&spare->node);
    list_append(&spare->host->pools.leaving, &spare->node);
    capacity_release(&spare->claim);
}

static void spare_free(struct spare *spare)
{
    leave_pool(spare);
    list_remove(&spare->node);
    machine_free(spare->machine, &spare->op.err);
    image_free(spare->image);
    snapshot_release(spare->snapshot);
    free(spare->tenant);
    free(spare->image_name);
    free(spare);
}

static void on_discarded(struct op *op, const struct error *err)
{
    spare_free(spare_of(op));
}

static void discard(struct spare *spare)
{
    struct error why;

    (void)error_set(&why, HUTCH_ERR_CANCELLED, "the pool no longer needs it");
    leave_pool(spare);
    if (op_busy(&spare->op))
        op_cancel(&spare->op, &why);
    else
        op_undo(&spare->op, PLAN(fill_steps, "pool.fill", "pool.discard"), on_discarded);
}

static void on_filled(struct op *op, const struct error *err)
{
    struct spare *spare = spare_of(op);
    struct pool *pool = spare->pool;

    pools_review(&spare->host->pools);
    template_release(&spare->template_use, pool ? err : NULL);
    /* One that has left its pool was cancelled for that reason. */
    if (pool && !err) {
        pool->info.ready++;
        pool->stock = spare->image && spare->image->info->stock;
        pool->failures = 0;
        set_problem(pool, NULL);
        return;
    }
    if (pool) {
        if (!text_equal(pool->info.problem, err->message))
            log_warn("pool cannot fill", "image", pool->info.image, "error", err->message);
        set_problem(pool, err);
        /* Fills that were under way together have failed once. */
        if (pool->retry_at <= ev_now(spare->host->loop) && ++pool->failures == POOL_FAILURES_MAX)
            log_warn("pool stopped", "image", pool->info.image, "error", err->message);
        pool->retry_at = ev_now(spare->host->loop) + RETRY_S;
    }
    spare_free(spare);
}

static int grow(struct pool *pool, struct error *err)
{
    struct host *host = pool->pools->host;
    uint64_t wanted_mib = host->capacity.budgets[RESOURCE_MEMORY].pooled +
                          vmm_footprint_mib(&host->vmm, size_of(pool));
    auto_free struct spare *draft = mem_new(struct spare);
    struct spare *spare;

    if (pool->snapshot && snapshot_check_fit(pool->snapshot, err) < 0)
        return -1;
    if (wanted_mib > host->settings->pool_memory_mib)
        return error_set(err, HUTCH_ERR_NO_CAPACITY,
                         "the pools' budget of %u MiB is used up; raise memory under [pool]",
                         host->settings->pool_memory_mib);
    if (capacity_borrow(&host->capacity, &draft->claim, size_of(pool), err) < 0)
        return -1;

    spare = take_ptr(draft);
    spare->host = host;
    spare->pool = pool;
    spare->tenant = mem_strdup(pool->info.tenant);
    spare->image_name = mem_strdup(pool->info.image);
    spare->snapshot = pool->snapshot ? snapshot_hold(pool->snapshot) : NULL;
    spare->size = size_of(pool);
    list_append(&pool->spares, &spare->node);
    pool->count++;
    op_init(&spare->op, &host->engine, "pool");
    op_start(&spare->op, PLAN(fill_steps, "pool.fill", "pool.discard"), on_filled);
    return 0;
}

static void shrink(struct pool *pool)
{
    discard(container_of(pool->spares.prev, struct spare, node));
}

static struct pool *fullest(struct pools *pools)
{
    struct pool *best = NULL;

    list_each (pool, &pools->all, struct pool, node) {
        if (pool->count > (best ? best->count : 0))
            best = pool;
    }
    return best;
}

/* Of those that want more and may try, the one that has least. */
static struct pool *neediest(struct pools *pools)
{
    unsigned at_once = MAX((unsigned)get_nprocs() / 2, 1);
    struct pool *best = NULL;

    list_each (pool, &pools->all, struct pool, node) {
        if (pool->count < MIN(pool->info.size, pool->info.ready + at_once) &&
            pool->failures < POOL_FAILURES_MAX && pool->retry_at < ev_now(pools->host->loop) &&
            (!best || pool->count < best->count))
            best = pool;
    }
    return best;
}

static void yield(struct pools *pools)
{
    for (struct pool *pool; capacity_is_tight(&pools->host->capacity) && (pool = fullest(pools));)
        shrink(pool);
}

static void on_review(struct ev_loop *loop, ev_timer *watcher, int events)
{
    struct pools *pools = container_of(watcher, struct pools, review);
    struct error err;

    yield(pools);
    for (struct pool *pool; (pool = neediest(pools));) {
        if (grow(pool, &err) < 0) {
            set_problem(pool, &err);
            pool->retry_at = ev_now(loop);
        }
    }
}

void pools_review(struct pools *pools)
{
    if (list_empty(&pools->all) || ev_is_active(&pools->review))
        return;
    ev_timer_set(&pools->review, REVIEW_DELAY_S, 0);
    ev_timer_start(pools->host->loop, &pools->review);
}

void pools_renew(struct pools *pools)
{
    list_each (pool, &pools->all, struct pool, node) {
        while (pool->count > 0)
            shrink(pool);
    }
    pools_review(pools);
}

static bool is_of(const struct pool *pool, const char *image, struct vmm_size size)
{
    return !pool->snapshot && pool->info.cpus == size.cpus &&
           pool->info.memory_mib == size.memory_mib && pool->info.disk_mib == size.disk_mib &&
           reference_equal(pool->info.image, image);
}

struct pool *pools_find_from(struct pools *pools, const struct snapshot *snapshot)
{
    list_each (pool, &pools->all, struct pool, node) {
        if (pool->snapshot == snapshot)
            return pool;
    }
    return NULL;
}

struct pool *pools_find(struct pools *pools, const char *tenant, const char *image,
                        struct vmm_size size, bool stock)
{
    struct pool *shared = NULL;

    list_each (pool, &pools->all, struct pool, node) {
        if (!is_of(pool, image, size))
            continue;
        if (text_equal(pool->info.tenant, tenant))
            return pool;
        if (stock && pool->stock && !shared)
            shared = pool;
    }
    return shared;
}

bool pool_serves(const struct pool *pool, const char *tenant)
{
    return pool->stock || text_equal(pool->info.tenant, tenant);
}

static struct machine *take_from(struct pool *pool, const struct image *image)
{
    list_each (spare, &pool->spares, struct spare, node) {
        struct machine *machine;

        if (op_busy(&spare->op))
            continue;
        /* The name has moved to another image since this one was made. */
        if (image && !text_equal(image_essence(spare->image), image_essence(image))) {
            discard(spare);
            continue;
        }
        machine = take_ptr(spare->machine);
        spare_free(spare);
        pool->info.hits++;
        pool->pools->hits++;
        return machine;
    }
    pool->failures = MIN(pool->failures, POOL_FAILURES_MAX - 1);
    pool->info.misses++;
    pool->pools->misses++;
    return NULL;
}

static struct machine *take(struct pools *pools, struct pool *pool, const struct image *image)
{
    struct machine *machine = pool ? take_from(pool, image) : NULL;

    yield(pools);
    return machine;
}

struct machine *pools_take(struct pools *pools, const char *tenant, const struct image *image,
                           struct vmm_size size)
{
    return take(pools, pools_find(pools, tenant, image->name, size, image->info->stock), image);
}

struct machine *pools_take_from(struct pools *pools, const struct snapshot *snapshot)
{
    return take(pools, pools_find_from(pools, snapshot), NULL);
}

void pool_resize(struct pool *pool, uint32_t size)
{
    pool->info.size = size;
    pool->retry_at = 0;
    pool->failures = 0;
    set_problem(pool, NULL);
    while (pool->count > size)
        shrink(pool);
    pools_review(pool->pools);
    if (size > 0)
        return;
    list_remove(&pool->node);
    snapshot_release(pool->snapshot);
    free((char *)pool->info.image);
    free((char *)pool->info.tenant);
    free(pool);
}

void pools_forget(struct pools *pools, const struct snapshot *snapshot)
{
    struct pool *pool = pools_find_from(pools, snapshot);

    if (!pool)
        return;
    store_delete(pools->host->store, STORE_POOLS, snapshot->info->id);
    pool_resize(pool, 0);
}

void pools_init(struct pools *pools, struct host *host)
{
    pools->host = host;
    list_init(&pools->all);
    list_init(&pools->leaving);
    ev_init(&pools->review, on_review);
}

void pools_stop(struct pools *pools)
{
    list_each (pool, &pools->all, struct pool, node)
        pool_resize(pool, 0);
    ev_timer_stop(pools->host->loop, &pools->review);
}

bool pools_idle(const struct pools *pools)
{
    return list_empty(&pools->leaving);
}
