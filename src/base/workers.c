#include "base/workers.h"

#include "base/mem.h"
#include "base/thread.h"

struct workers {
    struct ev_loop *loop;
    ev_async on_finished;
    size_t outstanding; /* submitted and not yet `done`; the loop's alone */

    pthread_mutex_t lock; /* guards the three fields below the conditions */
    pthread_cond_t has_queued, has_finished;
    struct list queued, finished;
    bool stopping;

    unsigned count;
    pthread_t threads[];
};

/* Takes the first job of `jobs`. With a condition, waits for one unless the pool is stopping. */
static struct job *pop(struct workers *workers, struct list *jobs, pthread_cond_t *condition)
{
    struct job *job;

    pthread_mutex_lock(&workers->lock);
    while (condition && list_empty(jobs) && !workers->stopping)
        pthread_cond_wait(condition, &workers->lock);
    job = list_first(jobs, struct job, node);
    if (job)
        list_remove(&job->node);
    pthread_mutex_unlock(&workers->lock);
    return job;
}

static void push(struct workers *workers, struct list *jobs, pthread_cond_t *condition,
                 struct job *job)
{
    pthread_mutex_lock(&workers->lock);
    list_insert_by(jobs, job, struct job, node, due_us);
    pthread_mutex_unlock(&workers->lock);
    pthread_cond_signal(condition);
}

static void *work(void *arg)
{
    struct workers *workers = arg;

    for (struct job *job; (job = pop(workers, &workers->queued, &workers->has_queued));) {
        job->result = job->run(job, &job->err);
        push(workers, &workers->finished, &workers->has_finished, job);
        ev_async_send(workers->loop, &workers->on_finished);
    }
    return NULL;
}

static void complete(struct workers *workers, struct job *job)
{
    struct error err;

    /* A copy, since `done` may free the job or submit it again. */
    if (job->result < 0)
        err = job->err;
    workers->outstanding--;
    job->done(job, job->result < 0 ? &err : NULL);
}

static void on_finished(struct ev_loop *loop, ev_async *watcher, int events)
{
    struct workers *workers = container_of(watcher, struct workers, on_finished);

    for (struct job *job; (job = pop(workers, &workers->finished, NULL));)
        complete(workers, job);
}

struct workers *workers_new(struct ev_loop *loop, const char *name, unsigned count,
                            struct error *err)
{
    struct workers *workers = mem_zalloc(sizeof *workers + count * sizeof(pthread_t));

    workers->loop = loop;
    pthread_mutex_init(&workers->lock, NULL);
    pthread_cond_init(&workers->has_queued, NULL);
    pthread_cond_init(&workers->has_finished, NULL);
    list_init(&workers->queued);
    list_init(&workers->finished);
    ev_async_init(&workers->on_finished, on_finished);
    ev_async_start(loop, &workers->on_finished);

    for (; workers->count < count; workers->count++) {
        if (!thread_start(&workers->threads[workers->count], name, work, workers)) {
            (void)error_set(err, HUTCH_ERR_BUSY, "cannot start %u threads", count);
            workers_free(workers);
            return NULL;
        }
    }
    return workers;
}

void workers_free(struct workers *workers)
{
    if (!workers)
        return;
    while (workers->outstanding > 0)
        complete(workers, pop(workers, &workers->finished, &workers->has_finished));

    pthread_mutex_lock(&workers->lock);
    workers->stopping = true;
    pthread_mutex_unlock(&workers->lock);
    pthread_cond_broadcast(&workers->has_queued);
    for (unsigned i = 0; i < workers->count; i++)
        pthread_join(workers->threads[i], NULL);
    ev_async_stop(workers->loop, &workers->on_finished);
    free(workers);
}

void workers_submit(struct workers *workers, struct job *job)
{
    workers->outstanding++;
    push(workers, &workers->queued, &workers->has_queued, job);
}
