#include "daemon/operations.h"

#include "base/clock.h"
#include "base/mem.h"
#include "base/text.h"
#include "daemon/notify.h"
#include "daemon/routes.h"

#define REVIEW_EVERY_S 5.0

static void announce(struct operations *operations, const char *state)
{
    const struct reload *reload = &operations->reload;
    auto_free char *status = mem_printf("%s%s", operations->health,
                                        reload->failed           ? " (the last reload was refused)"
                                        : reload->restart_needed ? " (settings await a restart)"
                                                                 : "");

    notify_send(state, status);
}

void operations_review(struct operations *operations)
{
    struct health health = health_assess(operations->server->host);
    auto_buf struct buf text = {0};

    if (text_equal(health_describe(&health, &text), operations->health))
        return;
    free(operations->health);
    operations->health = mem_strdup(buf_text(&text));
    log_at(health.status == HUTCH_HEALTH_DEGRADED ? LOG_LEVEL_WARN : LOG_LEVEL_INFO,
           "health has changed", "to", operations->health);
    announce(operations, "");
}

static void on_review(struct ev_loop *loop, ev_timer *watcher, int events)
{
    operations_review(container_of(watcher, struct operations, review));
}

void operations_ready(struct operations *operations)
{
    operations_review(operations);
    announce(operations, "READY=1\n");
}

struct operations *operations_new(struct server *server, struct config *config,
                                  const struct flags *flags, struct error *err)
{
    struct operations *operations = server->operations = mem_new(struct operations);

    operations->server = server;
    operations->started_ms = clock_unix_ms();
    operations->health = mem_strdup("serving");
    ev_timer_init(&operations->review, on_review, REVIEW_EVERY_S, REVIEW_EVERY_S);
    server->tally = (struct rpc_tally){
        .now_ns = &operations->turns.began_ns,
        .durations = mem_zalloc(daemon_service.count * sizeof(struct histogram)),
        .errors = mem_zalloc(rpc_enum_code.count * sizeof(uint64_t)),
    };
    notify_use(server->loop);
    notify_send("", "starting");
    if (exporter_init(&operations->exporter, operations, &config->metrics, err) == 0 &&
        scraper_init(&operations->scraper, operations, err) == 0 &&
        reload_init(&operations->reload, operations, config, flags, err) == 0)
        return operations;
    operations_free(operations);
    return NULL;
}

void operations_start(struct operations *operations)
{
    struct server *server = operations->server;

    drain_init(&operations->drain, server->host);
    exporter_start(&operations->exporter);
    ev_timer_start(server->loop, &operations->review);
    operations_ready(operations);
    turns_start(&operations->turns, server->loop);
}

void operations_stop(struct operations *operations)
{
    notify_send("STOPPING=1\n", "stopping");
    ev_timer_stop(operations->server->loop, &operations->review);
    exporter_fini(&operations->exporter);
    drain_stop(&operations->drain);
}

void operations_free(struct operations *operations)
{
    if (!operations)
        return;
    turns_stop(operations->server->loop);
    exporter_fini(&operations->exporter);
    scraper_fini(&operations->scraper);
    reload_fini(&operations->reload);
    drain_fini(&operations->drain);
    notify_use(NULL);
    free(operations->server->tally.durations);
    free(operations->server->tally.errors);
    free(operations->health);
    free(operations);
}
