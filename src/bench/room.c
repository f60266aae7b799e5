#include "bench/room.h"

#include "base/text.h"
#include "rpc/schema.h"
#include "rpc/value.h"

#define VMM_MIB_MAX 160 /* what admission adds to a guest's memory, with 1/128 of that */
#define GROWTH 2        /* how much more than the first a sandbox may come to hold */
#define POOL_PATIENCE_NS (60 * NS_PER_S)
#define POOL_POLL_MS 20

static uint64_t fits(uint64_t limit, uint64_t used, uint64_t each)
{
    return limit > used ? (limit - used) / MAX(each, 1) : 0;
}

static int fit_host(struct session *session, uint64_t *more, struct error *err)
{
    const struct hutch_sandbox *model = session->model;
    const struct hutch_capacity_result *host;
    const struct hutch_stats *stats;
    uint64_t held_mib;

    if (hutch_sandbox_stats(session->hutch, &(struct hutch_sandbox_ref){model->id}, &stats) < 0)
        return session_blame(session, err);
    held_mib = stats->memory_bytes / MiB;
    hutch_free(stats);
    if (hutch_capacity(session->hutch, NULL, &host) < 0)
        return session_blame(session, err);

    const uint64_t bounds[] = {
        fits(host->sandboxes->limit, host->sandboxes->used, 1),
        fits(host->cpus->limit, host->cpus->used, model->cpus),
        fits(host->memory_mib->limit, host->memory_mib->used,
             model->memory_mib + model->memory_mib / 128 + VMM_MIB_MAX),
        fits(host->disk_mib->limit, host->disk_mib->used, model->disk_mib),
        fits(host->memory_free_mib, 0, GROWTH * held_mib),
    };
    for (size_t i = 0; i < ARRAY_SIZE(bounds); i++)
        *more = MIN(*more, bounds[i]);
    hutch_free(host);
    return 0;
}

static int fit_tenant(struct session *session, uint64_t *more, struct error *err)
{
    const struct hutch_sandbox *model = session->model;
    const struct {
        const char *quota;
        uint64_t each;
    } costs[] = {
        {"sandboxes", 1},
        {"running", 1},
        {"cpus", model->cpus},
        {"memory", model->memory_mib * MiB},
        {"disk", model->disk_mib * MiB},
    };
    const struct hutch_tenant *tenant;

    if (hutch_tenant_get(session->hutch, NULL, &tenant) < 0)
        return session_blame(session, err);
    for (size_t i = 0; i < tenant->quotas.count; i++) {
        const struct hutch_quota *quota = tenant->quotas.items[i];

        for (size_t j = 0; j < ARRAY_SIZE(costs); j++) {
            if (quota->limited && text_equal(quota->name, costs[j].quota))
                *more = MIN(*more, fits(quota->limit, quota->used, costs[j].each));
        }
    }
    hutch_free(tenant);
    return 0;
}

/* Returns whether the model's pool is still filling. */
static bool look_at_pool(struct session *session)
{
    const struct hutch_sandbox *model = session->model;
    const struct hutch_pool_list_result *list;
    bool filling = false;

    if (!model || hutch_pool_list(session->hutch, NULL, &list) < 0)
        return false;
    for (size_t i = 0; i < list->pools.count; i++) {
        const struct hutch_pool *pool = list->pools.items[i];

        if (!pool->snapshot && text_equal(pool->image, model->image) && pool->cpus == model->cpus &&
            pool->memory_mib == model->memory_mib && pool->disk_mib == model->disk_mib) {
            session->pool_size = pool->size;
            filling = pool->ready < pool->size;
        }
    }
    hutch_free(list);
    return filling;
}

int room_survey(struct session *session, const char *sandbox, struct error *err)
{
    const struct hutch_sandbox *model;
    uint64_t more = UINT32_MAX;

    if (hutch_sandbox_get(session->hutch, &(struct hutch_sandbox_ref){sandbox}, &model) < 0)
        return session_blame(session, err);
    session->model = rpc_value_copy(&rpc_type_sandbox, model);
    hutch_free(model);
    if (fit_host(session, &more, err) < 0 || fit_tenant(session, &more, err) < 0)
        return -1;
    session->room = (uint32_t)MAX((more + 1) / 2, 1);
    look_at_pool(session);
    return 0;
}

void room_await_pool(struct session *session)
{
    uint64_t until_ns = now_ns() + POOL_PATIENCE_NS;

    while (!session->pool_stuck && !session_stopped(session) && look_at_pool(session)) {
        session_progress(session, "waiting for the pool to fill");
        session_sleep(session, POOL_POLL_MS);
        session->pool_stuck = now_ns() > until_ns;
        if (session->pool_stuck)
            session_note(session, "the pool did not fill in a minute, and was not waited for "
                                  "again; see 'hutch pool'");
    }
}
