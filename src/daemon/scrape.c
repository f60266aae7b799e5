#include "daemon/scrape.h"

#include "base/mem.h"
#include "daemon/metrics.h"
#include "daemon/routes.h"

static int print(struct job *job, struct error *err)
{
    struct scraper *scraper = container_of(job, struct scraper, job);

    metrics_measure(scraper->operations->server->host, &scraper->exposition);
    exposition_print(&scraper->exposition, &scraper->text);
    exposition_fini(&scraper->exposition);
    buf_text(&scraper->text);
    return 0;
}

static void begin_next(struct scraper *scraper)
{
    if (scraper->busy || list_empty(&scraper->waiting))
        return;
    scraper->current = container_of(scraper->waiting.next, struct scrape, node);
    list_remove(&scraper->current->node);
    scraper->busy = true;
    metrics_collect(scraper->operations, &scraper->exposition);
    workers_submit(scraper->worker, &scraper->job);
}

static void on_printed(struct job *job, const struct error *err)
{
    struct scraper *scraper = container_of(job, struct scraper, job);
    struct scrape *scrape = take_ptr(scraper->current);

    if (scrape)
        scrape->done(scrape, &scraper->text);
    buf_fini(&scraper->text);
    scraper->busy = false;
    begin_next(scraper);
}

int scraper_init(struct scraper *scraper, struct operations *operations, struct error *err)
{
    *scraper = (struct scraper){operations, .job = {.run = print, .done = on_printed}};
    list_init(&scraper->waiting);
    scraper->worker = workers_new(operations->server->loop, "metrics", 1, err);
    return scraper->worker ? 0 : -1;
}

void scraper_fini(struct scraper *scraper)
{
    workers_free(scraper->worker);
}

void scraper_submit(struct scraper *scraper, struct scrape *scrape)
{
    list_append(&scraper->waiting, &scrape->node);
    begin_next(scraper);
}

void scraper_withdraw(struct scraper *scraper, struct scrape *scrape)
{
    list_remove(&scrape->node);
    if (scraper->current == scrape)
        scraper->current = NULL;
}

/* The method. */

struct request {
    struct scrape scrape;
    struct scraper *scraper;
    struct rpc_call *call;
};

static void on_scraped(struct scrape *scrape, struct buf *text)
{
    auto_free struct request *request = container_of(scrape, struct request, scrape);

    rpc_reply(request->call, &(struct hutch_daemon_metrics_result){buf_text(text)});
}

static void on_cancelled(struct rpc_call *call)
{
    auto_free struct request *request = call->arg;

    scraper_withdraw(request->scraper, &request->scrape);
    rpc_refuse(call, HUTCH_ERR_CANCELLED, "daemon.metrics was cancelled");
}

void daemon_daemon_metrics(struct rpc_call *call, const struct hutch_empty *params)
{
    struct request *request = call->arg = mem_new(struct request);

    *request = (struct request){{on_scraped}, &operations_of(call)->scraper, call};
    call->on_cancel = on_cancelled;
    scraper_submit(request->scraper, &request->scrape);
}
