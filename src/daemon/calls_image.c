/* The image.* methods. The images are files, so each call's work is a worker's. */
#include "daemon/routes.h"

#include "base/mem.h"
#include "daemon/server.h"
#include "image/catalog.h"
#include "image/import.h"
#include "rpc/stream.h"
#include "rpc/value.h"

#define PAGE_SIZE_MAX 200

/* What a call needs even after its client has gone. */
struct request {
    struct rpc_call *call;
    struct host *host;
    char *tenant, *caller;
    void *params;
};

struct query {
    struct request request;
    struct job job;
    int (*work)(struct query *query, struct error *err);
    void (*answer)(struct query *query);
    struct image *image;
    struct list images;
};

struct upload {
    struct request request;
    struct import import;
    struct rpc_stream stream;
};

static struct request request_of(struct rpc_call *call, const void *params)
{
    struct actor actor = client_of(call)->actor;

    return (struct request){call, host_of(call), mem_strdup(actor.tenant), mem_strdup(actor.caller),
                            rpc_value_copy(call->method->params, params)};
}

static void request_fini(struct request *request)
{
    free(request->tenant);
    free(request->caller);
    rpc_value_free(request->params);
}

static void announce(const struct request *request, const char *kind, const struct image *image)
{
    struct actor actor = {.tenant = request->tenant, .caller = request->caller};

    events_emit(&request->host->events, kind, actor, NULL, "image", image->info->name, "id",
                image->info->id, "digest", image->info->digest);
}

/* Get, list, tag and delete. */

static int run_query(struct job *job, struct error *err)
{
    struct query *query = container_of(job, struct query, job);

    return query->work(query, err);
}

static void on_queried(struct job *job, const struct error *err)
{
    auto_free struct query *query = container_of(job, struct query, job);

    if (err)
        rpc_fail(query->request.call, err);
    else
        query->answer(query);
    image_free(query->image);
    image_list_fini(&query->images);
    request_fini(&query->request);
}

static void ask(struct rpc_call *call, const void *params,
                int (*work)(struct query *query, struct error *err),
                void (*answer)(struct query *query))
{
    struct query *query = mem_new(struct query);

    *query = (struct query){
        request_of(call, params), {run_query, on_queried, call_due_us(call)}, work, answer};
    list_init(&query->images);
    workers_submit(host_of(call)->clerks, &query->job);
}

static const char *state_dir_of(const struct query *query)
{
    return query->request.host->settings->state_dir;
}

static int find(struct query *query, struct error *err)
{
    const struct hutch_image_get_params *params = query->request.params;

    query->image = image_find(state_dir_of(query), query->request.tenant,
                              params->image ?: query->request.host->settings->image, err);
    return query->image ? 0 : -1;
}

static void answer_found(struct query *query)
{
    rpc_reply(query->request.call, query->image->info);
}

void daemon_image_get(struct rpc_call *call, const struct hutch_image_get_params *params)
{
    ask(call, params, find, answer_found);
}

static int list(struct query *query, struct error *err)
{
    return image_list(state_dir_of(query), query->request.tenant, &query->images, err);
}

static void answer_listed(struct query *query)
{
    const struct hutch_image_list_params *params = query->request.params;
    const struct hutch_image *items[PAGE_SIZE_MAX];
    struct hutch_image_list_result page = {.images = {items}};

    list_each (image, &query->images, struct image, node) {
        if (params->cursor && strcmp(image->info->name, params->cursor) <= 0)
            continue;
        if (page.images.count == PAGE_SIZE_MAX) {
            page.next = items[PAGE_SIZE_MAX - 1]->name;
            break;
        }
        image->info->config = NULL;
        items[page.images.count++] = image->info;
    }
    rpc_reply(query->request.call, &page);
}

void daemon_image_list(struct rpc_call *call, const struct hutch_image_list_params *params)
{
    ask(call, params, list, answer_listed);
}

static int tag(struct query *query, struct error *err)
{
    const struct hutch_image_tag_params *params = query->request.params;

    query->image =
        catalog_tag(state_dir_of(query), query->request.tenant, params->image, params->name, err);
    return query->image ? 0 : -1;
}

static void answer_tagged(struct query *query)
{
    announce(&query->request, "image.tagged", query->image);
    answer_found(query);
}

void daemon_image_tag(struct rpc_call *call, const struct hutch_image_tag_params *params)
{
    ask(call, params, tag, answer_tagged);
}

static int remove_names(struct query *query, struct error *err)
{
    const struct hutch_image_delete_params *params = query->request.params;

    return catalog_remove(state_dir_of(query), query->request.tenant, params->image, &query->images,
                          err);
}

static void answer_removed(struct query *query)
{
    const char *names[CATALOG_NAMES_MAX];
    struct hutch_image_delete_result result = {{names}};

    list_each (image, &query->images, struct image, node) {
        announce(&query->request, "image.deleted", image);
        if (result.names.count < ARRAY_SIZE(names))
            names[result.names.count++] = image->info->name;
    }
    rpc_reply(query->request.call, &result);
}

void daemon_image_delete(struct rpc_call *call, const struct hutch_image_delete_params *params)
{
    ask(call, params, remove_names, answer_removed);
}

/* Import. */

static void on_data(struct rpc_stream *stream, uint64_t offset, const void *data, size_t size)
{
    import_write(&container_of(stream, struct upload, stream)->import, data, size);
}

static void on_end(struct rpc_stream *stream)
{
    import_end(&container_of(stream, struct upload, stream)->import);
}

static void on_room(struct import *import)
{
    rpc_stream_allow(&container_of(import, struct upload, import)->stream,
                     RPC_STREAM_WINDOW - import->pending.size);
}

static void on_cancel(struct rpc_call *call)
{
    struct upload *upload = call->arg;
    struct error why;

    (void)error_set(&why, HUTCH_ERR_CANCELLED, "it was cancelled");
    import_cancel(&upload->import, &why);
}

static void on_imported(struct import *import, const struct image *image, const struct error *err)
{
    auto_free struct upload *upload = container_of(import, struct upload, import);
    struct request *request = &upload->request;

    rpc_stream_close(&upload->stream);
    if (err) {
        rpc_refuse(request->call, err->code, "cannot import %.100s: %s",
                   import->request.import->name, err->message);
    } else {
        announce(request, "image.imported", image);
        rpc_reply(request->call, image->info);
    }
    uids_release(&request->host->vmm.uids, import->uid);
    request_fini(request);
}

void daemon_image_import(struct rpc_call *call, const struct hutch_image_import_params *params)
{
    struct upload *upload = mem_new(struct upload);
    struct host *host = host_of(call);
    const struct settings *settings = host->settings;
    struct error err;

    upload->stream = (struct rpc_stream){.on_data = on_data, .on_end = on_end, .contiguous = true};
    if (reference_parse_name(params->name, &(struct reference){0}, &err) < 0 ||
        rpc_stream_open(&upload->stream, call->peer, params->stream, &err) < 0) {
        rpc_fail(call, &err);
        free(upload);
        return;
    }
    upload->request = request_of(call, params);
    upload->import = (struct import){
        .engine = &host->engine,
        .state_dir = settings->state_dir,
        .tenant = upload->request.tenant,
        .space = tenancy_quota(settings->tenancy, upload->request.tenant, QUOTA_IMAGE_SPACE),
        .uid = uids_take(&host->vmm.uids),
        .request = {upload->request.params, settings->images.size_mib, settings->images.entries,
                    settings->capacity.disk_reserve_mib},
        .on_room = on_room,
        .done = on_imported,
    };
    call->arg = upload;
    call->on_cancel = on_cancel;
    import_start(&upload->import);
}
