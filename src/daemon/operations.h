/* What an operator and a service manager see of the daemon, and can ask of it. */
#pragma once

#include "daemon/drain.h"
#include "daemon/exporter.h"
#include "daemon/health.h"
#include "daemon/reload.h"
#include "daemon/scrape.h"
#include "daemon/server.h"
#include "daemon/turns.h"

struct operations {
    struct server *server;
    uint64_t started_ms;
    struct turns turns;
    struct scraper scraper;
    struct exporter exporter;
    struct reload reload;
    struct drain drain;

    ev_timer review;
    char *health; /* as it was last announced */
};

/* Before the host is opened, so that a port that is taken is found early. */
struct operations *operations_new(struct server *server, struct config *config,
                                  const struct flags *flags, struct error *err);

/* Each follows the server's function of that name. */
void operations_start(struct operations *operations);
void operations_stop(struct operations *operations);

/* After server_fini(), and before the host is freed. It may be NULL. */
void operations_free(struct operations *operations);

/* Tells the log and the service manager if the daemon's health has changed. */
void operations_review(struct operations *operations);

/* Tells the service manager that the start, or a reload, is over. */
void operations_ready(struct operations *operations);

static inline struct operations *operations_of(const struct rpc_call *call)
{
    return client_of(call)->server->operations;
}
