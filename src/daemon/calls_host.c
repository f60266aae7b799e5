/* The methods about the daemon as a whole: discovery, capacity and pools. */
#include "daemon/routes.h"

#include "base/mem.h"
#include "base/paths.h"
#include "daemon/server.h"
#include "rpc/value.h"
#include "sandbox/pool_set.h"

/* A pool.set that waits for a worker to find its image. They go one by one, to stay in order. */
struct pool_request {
    struct job job;
    struct rpc_call *call;
    struct server *server;
    struct list node;
    struct hutch_pool_set_params *params;
};

void daemon_ping(struct rpc_call *call, const struct hutch_empty *params)
{
    rpc_reply(call, NULL);
}

void daemon_daemon_info(struct rpc_call *call, const struct hutch_empty *params)
{
    const struct host *host = host_of(call);
    struct hutch_daemon_info_result info = {
        .version = PACKAGE_VERSION,
        .protocol = HUTCH_PROTOCOL,
        .backend = host->vmm.name,
        .backend_version = host->vmm.version,
        .isolation = host->vmm.isolation,
        .kernel = host->boot.release,
        .caller = client_of(call)->actor.caller,
        .tenant = client_of(call)->actor.tenant,
        .role = client_of(call)->rights.role,
        .restriction = client_of(call)->rights.restriction,
    };

    rpc_reply(call, &info);
}

void daemon_daemon_schema(struct rpc_call *call, const struct hutch_empty *params)
{
    rpc_reply(call, &(struct hutch_daemon_schema_result){HUTCH_PROTOCOL, daemon_schema_json});
}

void daemon_capacity(struct rpc_call *call, const struct hutch_empty *params)
{
    struct hutch_capacity_result report = capacity_report(&host_of(call)->capacity);

    rpc_reply(call, &report);
}

static int check_image(struct job *job, struct error *err)
{
    const struct pool_request *request = container_of(job, struct pool_request, job);
    const struct settings *settings = request->server->host->settings;
    struct image *image;

    if (request->params->size == 0 || request->params->snapshot)
        return 0;
    image = image_find(settings->state_dir, request->params->tenant ?: DEFAULT_TENANT,
                       request->params->image ?: settings->image, err);
    if (!image)
        return -1;
    image_free(image);
    return 0;
}

static void check_next(struct server *server)
{
    struct pool_request *next = list_first(&server->pool_requests, struct pool_request, node);

    if (next)
        workers_submit(server->host->engine.workers, &next->job);
}

static void on_image_checked(struct job *job, const struct error *missing)
{
    auto_free struct pool_request *request = container_of(job, struct pool_request, job);
    auto_value struct hutch_pool_set_params *params = request->params;
    struct rpc_call *call = request->call;
    struct hutch_pool info;
    struct error err;

    list_remove(&request->node);
    check_next(request->server);
    if (!call->peer || request->server->fd < 0)
        rpc_refuse(call, HUTCH_ERR_UNAVAILABLE, "the daemon is shutting down");
    else if (missing)
        rpc_fail(call, missing);
    else if (pools_set(&host_of(call)->pools, client_of(call)->actor.caller, params, &info, &err) <
             0)
        rpc_fail(call, &err);
    else
        rpc_reply(call, &info);
}

void daemon_pool_set(struct rpc_call *call, const struct hutch_pool_set_params *params)
{
    struct server *server = client_of(call)->server;
    struct pool_request *request = mem_new(struct pool_request);

    request->job = (struct job){.run = check_image, .done = on_image_checked};
    request->call = call;
    request->server = server;
    request->params = rpc_value_copy(&rpc_type_pool_set_params, params);
    list_append(&server->pool_requests, &request->node);
    if (server->pool_requests.next == &request->node)
        check_next(server);
}

void daemon_pool_list(struct rpc_call *call, const struct hutch_empty *params)
{
    const struct client *client = client_of(call);
    const struct hutch_pool *items[POOLS_MAX];
    struct hutch_pool shown[POOLS_MAX];
    struct hutch_pool_list_result result = {.pools = {items}};

    list_each (pool, &host_of(call)->pools.all, struct pool, node) {
        struct hutch_pool *info = &shown[result.pools.count];

        if (!client_is_operator(client) && !pool_serves(pool, client->actor.tenant))
            continue;
        *info = pool->info;
        if (!client_is_operator(client)) /* That of a stock image may have been set for another. */
            info->tenant = client->actor.tenant;
        items[result.pools.count++] = info;
    }
    rpc_reply(call, &result);
}
