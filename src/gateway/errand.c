#include "gateway/errand.h"

#include "base/log.h"
#include "base/mem.h"
#include "base/text.h"

#include <arpa/inet.h>

#define FRAME_HEAD_SIZE 5
#define VALUE_WEIGHT 128 /* about what jansson takes for one */

/* Its life. */

static void on_review(struct ev_loop *loop, ev_async *watcher, int events)
{
    struct errand *errand = container_of(watcher, struct errand, review);

    if (errand->exchange || errand->call)
        return;
    if (errand->on_free)
        errand->on_free(errand);
    if (errand->account) {
        errand->account->errand_count--;
        errand->account->port_errand_count -= errand->port != 0;
        errand->account->weight -= errand->weight;
    }
    trunk_leave(&errand->trunk);
    ev_timer_stop(loop, &errand->heartbeat);
    for (size_t i = 0; i < errand->kept.size / sizeof(void *); i++)
        free(((void **)errand->kept.data)[i]);
    buf_fini(&errand->kept);
    json_decref(errand->body);
    free(errand);
}

static bool carries_on(const struct errand *errand)
{
    return errand->lingers || errand->route->dialect == DIALECT_API;
}

static void on_end(void *arg)
{
    struct errand *errand = arg;

    errand->exchange = NULL;
    if (errand->call && !carries_on(errand))
        hutch_cancel(errand->hutch, errand->call);
    ev_feed_event(EV_DEFAULT, &errand->review, EV_CUSTOM);
}

static void on_room(void *arg)
{
    struct errand *errand = arg;

    for (size_t i = 0; i < ARRAY_SIZE(errand->downloads); i++)
        hutch_download_hold(errand->hutch, errand->downloads[i], false);
    if (errand->on_room)
        errand->on_room(errand);
}

static void on_body(void *arg)
{
    struct errand *errand = arg;

    if (errand->on_body && !errand_is_over(errand))
        errand->on_body(errand);
}

struct errand *errand_new(struct gateway *gateway, struct exchange *exchange)
{
    struct errand *errand = mem_new(struct errand);

    errand->gateway = gateway;
    errand->exchange = exchange;
    ev_init(&errand->review, on_review);
    exchange->arg = errand;
    exchange->on_body = on_body;
    exchange->on_room = on_room;
    exchange->on_end = on_end;
    return errand;
}

const char *errand_header(const struct errand *errand, const char *name)
{
    return errand->exchange ? message_header(&errand->exchange->request, name) : NULL;
}

void *errand_keep(struct errand *errand, void *memory)
{
    buf_append(&errand->kept, (void *)&memory, sizeof memory);
    return memory;
}

bool errand_weigh(struct errand *errand, size_t weight)
{
    size_t others = errand->account->weight - errand->weight;

    if (others + weight > ACCOUNT_WEIGHT_MAX)
        return errand_refuse(errand, FAULT_BUSY, "the tenant's requests hold too much memory");
    errand->account->weight = others + weight;
    errand->weight = weight;
    return true;
}

bool errand_aim(struct errand *errand, const struct account *account, const char *public_id)
{
    if (!account || strspn(public_id, "0123456789abcdef") != PUBLIC_ID_LENGTH ||
        !text_equal(public_id + ID_LENGTH, account->tag)) {
        errand_fail(errand, HUTCH_ERR_SANDBOX_NOT_FOUND, "");
        return false;
    }
    memcpy(errand->sandbox, public_id, ID_LENGTH);
    return true;
}

/* Calls. */

void errand_await(struct errand *errand, uint32_t call)
{
    errand->call = call;
    if (!call)
        errand_has_failed(errand, hutch_last_error(errand->hutch));
}

bool errand_has_failed(struct errand *errand, const struct hutch_error *error)
{
    errand->call = 0;
    ev_feed_event(EV_DEFAULT, &errand->review, EV_CUSTOM);
    if (error)
        errand_fail(errand, error->code, error->message);
    return error || (errand_is_over(errand) && !carries_on(errand));
}

/* Bodies. */

static size_t count_values(const uint8_t *text, size_t size)
{
    size_t count = 1;
    bool quoted = false;

    for (size_t i = 0; i < size; i++) {
        if (text[i] == '\\')
            i++;
        else if (text[i] == '"')
            quoted = !quoted;
        else
            count += !quoted && (text[i] == ',' || text[i] == '[' || text[i] == '{');
    }
    return count;
}

static bool check_size(struct errand *errand, size_t size)
{
    return size <= ERRAND_BODY_MAX ||
           errand_refuse(errand, FAULT_TOO_LARGE, "a message may have at most %llu MiB",
                         ERRAND_BODY_MAX / MiB);
}

static bool parse(struct errand *errand, const uint8_t *text, size_t size)
{
    size_t values = count_values(text, size);
    json_error_t fault;

    if (values > ERRAND_VALUES_MAX)
        return errand_refuse(errand, FAULT_TOO_LARGE, "a message may have at most %d values",
                             ERRAND_VALUES_MAX);
    if (!errand_weigh(errand, size + values * VALUE_WEIGHT))
        return false;
    json_decref(errand->body);
    errand->body =
        size ? json_loadb((const char *)text, size, JSON_REJECT_DUPLICATES, &fault) : json_object();
    if (!errand->body)
        return errand_refuse(errand, FAULT_INVALID, "bad JSON at byte %d: %s", fault.position,
                             fault.text);
    return true;
}

bool errand_take_frame(struct errand *errand)
{
    struct exchange *exchange = errand->exchange;
    const struct buf *in = &exchange->request.body;
    uint32_t size = 0;

    if (in->size >= FRAME_HEAD_SIZE) {
        memcpy(&size, in->data + 1, sizeof size);
        size = ntohl(size);
    }
    if (!check_size(errand, size))
        return false;
    exchange_set_window(exchange, MAX(FRAME_HEAD_SIZE + size, EXCHANGE_WINDOW));
    if (in->size < FRAME_HEAD_SIZE + size) {
        if (in->size > 0 && exchange_has_all(exchange))
            return errand_refuse(errand, FAULT_INVALID, "the last frame is cut short");
        errand_weigh(errand, in->size);
        return false;
    }
    if (in->data[0] != 0)
        return errand_refuse(errand, FAULT_LACKING, "a frame may not be compressed");
    if (!parse(errand, in->data + FRAME_HEAD_SIZE, size))
        return false;
    exchange_consume(exchange, FRAME_HEAD_SIZE + size);
    return true;
}

/* Starting. */

static void on_trunk_ready(struct trunk_user *user, const struct hutch_error *error)
{
    struct errand *errand = container_of(user, struct errand, trunk);

    errand->hutch = user->hutch;
    if (error) {
        log_warn("cannot act for a tenant", "tenant", errand->account->tenant, "error",
                 error->message);
        errand_refuse(errand, error->retryable ? FAULT_UNAVAILABLE : FAULT_INTERNAL,
                      "the gateway cannot use its daemon; its log says why");
    } else if (!errand_is_over(errand)) {
        errand->route->start(errand);
    }
}

static void join_trunk(struct errand *errand)
{
    errand->on_body = NULL;
    errand->trunk.on_ready = on_trunk_ready;
    if (errand->account->has_key)
        trunk_join(&errand->trunk, errand->account, errand->gateway->socket);
    else
        errand_refuse(errand, FAULT_UNAUTHENTICATED, "the tenant's keys have been removed");
}

static void gather(struct errand *errand)
{
    struct buf *in = &errand->exchange->request.body;
    bool is_framed = errand->route->dialect == DIALECT_STREAM;

    if (!check_size(errand, in->size - MIN(in->size, is_framed ? FRAME_HEAD_SIZE : 0)) ||
        !errand_weigh(errand, in->size) || !exchange_has_all(errand->exchange))
        return;
    if (is_framed && (!errand_take_frame(errand) || in->size > 0)) {
        errand_refuse(errand, FAULT_INVALID, "the body must be one frame");
    } else if (is_framed || parse(errand, in->data, in->size)) {
        buf_fini(in);
        join_trunk(errand);
    }
}

static bool check_codec(struct errand *errand)
{
    enum dialect dialect = errand->route->dialect;
    const char *type = dialect == DIALECT_UNARY ? "application/json" : "application/connect+json";
    const char *coding = errand_header(errand, "Content-Encoding") ?: "identity";

    if (dialect == DIALECT_BYTES)
        return true;
    if (dialect != DIALECT_API && !message_is(&errand->exchange->request, type))
        return errand_refuse(errand, FAULT_LACKING, "the Content-Type must be %s", type);
    return text_equal(coding, "identity") ||
           errand_refuse(errand, FAULT_LACKING, "a message may not be compressed");
}

void errand_admit(struct errand *errand, struct account *account)
{
    enum dialect dialect = errand->route->dialect;
    unsigned share = errand->gateway->server.clients_max / 2;

    errand->account = account;
    account->errand_count++;
    account->port_errand_count += errand->port != 0;
    if (account->errand_count > share) {
        errand_refuse(errand, FAULT_BUSY, "the tenant has too many requests under way");
    } else if (errand->port && account->port_errand_count > share / 2) {
        /* Anyone may be able to reach a port, and must not crowd the tenant itself out. */
        errand_refuse(errand, FAULT_BUSY, "the tenant's ports have too many requests under way");
    } else if (!check_codec(errand)) {
        return;
    } else if (dialect == DIALECT_BYTES || dialect == DIALECT_FEED) {
        errand->exchange->streams = true;
        join_trunk(errand);
    } else {
        exchange_set_window(errand->exchange, SIZE_MAX);
        errand->on_body = gather;
        gather(errand);
    }
}
