#include "gate/gate.h"

#include "base/bucket.h"
#include "rpc/value.h"

#include <sys/epoll.h>

/* As egress.denied has them. */
#define REASON_MAX 512
#define TEXT_MAX 1024

#define RETRY_S 0.5

static const struct rate report_rate = {.per_s = 50, .burst = 200};

struct gate gate = {.epoll_fd = -1};

/* What could not be told at once. */
static struct {
    ev_timer retry;
    struct buf hang_ups;
    struct inner_egress_denied_params *denial; /* stands for a flood that no later one follows */
    uint32_t skipped;
} untold;

static void on_told(void *arg, const struct error *err, const void *result)
{
}

bool gate_tell(const struct rpc_method *method, const void *params)
{
    struct error err;

    return rpc_request(&gate.daemon.peer, method, params, on_told, NULL, NULL, &err) == 0;
}

static void tell_hang_ups(void)
{
    while (untold.hang_ups.size > 0 && gate_tell(&rpc_method_egress_hang_up, untold.hang_ups.data))
        buf_consume(&untold.hang_ups, sizeof(struct inner_egress_hang_up_params));
}

static void on_retry(struct ev_loop *loop, ev_timer *timer, int events)
{
    auto_value struct inner_egress_denied_params *denial = take_ptr(untold.denial);

    tell_hang_ups();
    if (untold.hang_ups.size == 0)
        ev_timer_stop(loop, timer);
    if (denial)
        gate_report_denial(*denial);
}

static void retry_later(void)
{
    if (!ev_is_active(&untold.retry)) {
        ev_timer_init(&untold.retry, on_retry, RETRY_S, RETRY_S);
        ev_timer_start(gate.loop, &untold.retry);
    }
}

void gate_hang_up(int fd, struct inner_egress_hang_up_params params)
{
    /* libev leaves this to close(), which does it only for the last copy of a socket. */
    epoll_ctl(gate.epoll_fd, EPOLL_CTL_DEL, fd, NULL);
    close(fd);

    buf_append(&untold.hang_ups, &params, sizeof params);
    tell_hang_ups();
    if (untold.hang_ups.size > 0)
        retry_later();
}

/* The copy lives to the end of the enclosing block. */
#define cut(text, max) cut_into((char[(max) + 1]){0}, text, max)

static const char *cut_into(char *room, const char *text, size_t max)
{
    return text ? memcpy(room, text, strnlen(text, max)) : NULL;
}

void gate_report_denial(struct inner_egress_denied_params denial)
{
    static struct bucket bucket;

    denial.reason = cut(denial.reason, REASON_MAX);
    denial.rule = cut(denial.rule, TEXT_MAX);
    denial.name = cut(denial.name, TEXT_MAX);
    denial.request = cut(denial.request, TEXT_MAX);
    denial.skipped = untold.skipped;

    if (bucket_take(&bucket, report_rate, ev_now(gate.loop)) &&
        gate_tell(&rpc_method_egress_denied, &denial)) {
        untold.skipped = 0;
    } else if (untold.denial) {
        untold.skipped += untold.skipped < UINT32_MAX;
    } else {
        untold.denial = rpc_value_copy(&rpc_type_egress_denied_params, &denial);
        retry_later();
    }
}
