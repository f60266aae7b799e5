#include "bench/leaks.h"

#include "base/text.h"
#include "bench/metrics.h"
#include "bench/room.h"

#define PATIENCE_NS (15 * NS_PER_S)
#define POLL_US 100000
#define PAGE_MAX 200

static const struct {
    const char *what, *series;
    bool exact; /* it must come back down */
} gauges[] = {
    {"machines", "hutch_machines", true},
    {"cgroups", "hutch_cgroups", true},
    {"taps", "hutch_slots", true},
    {"gates", "hutch_gates", true},
    {"descriptors", "process_open_fds", true},
    {"threads", "process_threads"},
    {"memory_bytes", "process_anonymous_memory_bytes"},
};

json_t *leaks_census(struct session *session)
{
    room_await_pool(session);
    return metrics_read(session);
}

/* Each returns -1 if the daemon does not say. */

static json_int_t count_sandboxes(struct session *session)
{
    struct hutch_sandbox_list_params params = {.labels = {&session->label, 1}, .limit = PAGE_MAX};
    const struct hutch_sandbox_list_result *page;
    json_int_t count;

    if (hutch_sandbox_list(session->hutch, &params, &page) < 0)
        return -1;
    count = (json_int_t)page->sandboxes.count;
    hutch_free(page);
    return count;
}

static json_int_t count_snapshots(struct session *session)
{
    json_int_t count = 0;
    json_t *id;
    size_t i;

    json_array_foreach (session->subjects, i, id) {
        struct hutch_snapshot_list_params params = {json_string_value(id), .limit = PAGE_MAX};
        const struct hutch_snapshot_list_result *page;

        if (hutch_snapshot_list(session->hutch, &params, &page) < 0)
            return -1;
        count += (json_int_t)page->snapshots.count;
        hutch_free(page);
    }
    return count;
}

/* No sandbox, no other client, and no pool on the move. */
static bool is_deserted(json_t *metrics)
{
    const char *series;
    json_t *value;

    json_object_foreach (metrics, series, value) {
        if (text_starts(series, "hutch_sandboxes{") && json_number_value(value) > 0)
            return false;
    }
    return metrics_value(metrics, "hutch_clients") == 1 &&
           metrics_value(metrics, "hutch_pool_ready") == metrics_value(metrics, "hutch_pool_size");
}

static void add_row(json_t *rows, const char *what, json_int_t before, json_int_t after,
                    bool judged)
{
    const char *verdict = after <= before ? "clean" : "leaked";

    if (after >= 0)
        json_array_append_new(rows, json_pack("{ss sI sI ss*}", "what", what, "before", before,
                                              "after", after, "verdict", judged ? verdict : NULL));
}

static json_t *take_stock(struct session *session, json_t *before)
{
    json_t *rows = json_array(), *after = before ? metrics_read(session) : NULL;
    bool alone = after && is_deserted(before) && is_deserted(after) &&
                 metrics_growth(before, after, "hutch_pool_size") == 0;

    add_row(rows, "sandboxes", 0, count_sandboxes(session), true);
    add_row(rows, "snapshots", 0, count_snapshots(session), true);
    for (size_t i = 0; i < ARRAY_SIZE(gauges) && after; i++)
        add_row(rows, gauges[i].what, (json_int_t)metrics_value(before, gauges[i].series),
                (json_int_t)metrics_value(after, gauges[i].series), alone && gauges[i].exact);
    json_decref(after);
    return rows;
}

bool leaks_found(const json_t *rows)
{
    json_t *row;
    size_t i;

    json_array_foreach (rows, i, row) {
        if (text_equal(json_string_value(json_object_get(row, "verdict")), "leaked"))
            return true;
    }
    return false;
}

json_t *leaks_check(struct session *session, json_t *before)
{
    uint64_t until_ns;

    room_await_pool(session);
    until_ns = now_ns() + PATIENCE_NS;
    while (session_connected(session)) {
        json_t *rows = take_stock(session, before);

        if (!leaks_found(rows) || now_ns() > until_ns)
            return rows;
        json_decref(rows);
        usleep(POLL_US);
    }
    return NULL;
}
