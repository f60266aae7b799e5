#include "vmm/firecracker_api.h"

#include "base/mem.h"
#include "base/text.h"

/* Firecracker makes its socket itself, a few milliseconds after it is spawned. */
#define REDIAL_FIRST_S 0.001
#define REDIAL_GROWTH 1.1
#define REDIAL_MAX_S 0.05

static const char *current_request(const struct firecracker_api *api)
{
    return (const char *)api->requests.data;
}

static void hang_up(struct firecracker_api *api)
{
    ev_io_stop(api->loop, &api->readable);
    fd_close(&api->fd);
}

/* One short request at a time always fits in the socket, unless Firecracker is past helping. */
static void transmit(struct firecracker_api *api)
{
    auto_buf struct buf out = {0};

    buf_printf(&out, "%s", current_request(api));
    if (buf_write(&out, api->fd) < 0 || out.size > 0)
        hang_up(api);
}

static void on_refusal(struct firecracker_api *api)
{
    json_auto_t *body = json_loads(buf_text(&api->body), 0, NULL);
    const char *request = current_request(api);
    const char *reason = json_string_value(json_object_get(body, "fault_message")) ?: "no reason";
    bool full = strstr(reason, "No space left on device") || strstr(reason, "uota exceeded");
    struct error err;

    (void)error_set(&err, full ? HUTCH_ERR_NO_SPACE : HUTCH_ERR_SANDBOX_FAILED,
                    "Firecracker refused %.*s: %s", (int)(strstr(request, " HTTP/") - request),
                    request, reason);
    text_repair(err.message);
    buf_fini(&api->requests);
    api->on_idle(api, &err);
}

static void on_success(struct firecracker_api *api)
{
    buf_consume(&api->requests, strlen(current_request(api)) + 1);
    if (api->requests.size > 0)
        transmit(api);
    else
        api->on_idle(api, NULL);
}

static int on_body(llhttp_t *parser, const char *data, size_t size)
{
    buf_append(&container_of(parser, struct firecracker_api, parser)->body, data, size);
    return HPE_OK;
}

static int on_complete(llhttp_t *parser)
{
    return HPE_PAUSED;
}

static void await_reply(struct firecracker_api *api)
{
    static const llhttp_settings_t hooks = {.on_body = on_body, .on_message_complete = on_complete};

    llhttp_init(&api->parser, HTTP_RESPONSE, &hooks);
    buf_fini(&api->body);
    api->reply_size = 0;
}

/* Returns what is wrong with the bytes, or NULL. */
static const char *receive(struct firecracker_api *api, const char *data, size_t size)
{
    llhttp_errno_t outcome;

    if (api->requests.size == 0)
        return "a reply to no request";
    if ((api->reply_size += size) > FIRECRACKER_REPLY_MAX)
        return "a reply that is too long";
    outcome = llhttp_execute(&api->parser, data, size);
    if (outcome == HPE_OK)
        return NULL;
    if (outcome != HPE_PAUSED)
        return "a reply that is not HTTP";
    if (llhttp_get_error_pos(&api->parser) != data + size)
        return "a reply to no request";

    if (api->parser.status_code / 100 == 2)
        on_success(api);
    else
        on_refusal(api);
    await_reply(api);
    return NULL;
}

static void on_readable(struct ev_loop *loop, ev_io *watcher, int events)
{
    struct firecracker_api *api = container_of(watcher, struct firecracker_api, readable);
    char block[4 * KiB];
    ssize_t size = read(api->fd, block, sizeof block);
    const char *nonsense = size > 0 ? receive(api, block, (size_t)size) : NULL;
    struct error err;

    if (nonsense || size == 0 || (size < 0 && errno != EAGAIN && errno != EINTR))
        hang_up(api);
    if (!nonsense)
        return;
    (void)error_set(&err, HUTCH_ERR_SANDBOX_FAILED, "Firecracker sent %s", nonsense);
    api->on_fault(api, &err);
}

static void on_redial(struct ev_loop *loop, ev_timer *watcher, int events)
{
    struct firecracker_api *api = container_of(watcher, struct firecracker_api, redial);

    api->fd = api->dial(api);
    if (api->fd < 0) {
        watcher->repeat = MIN(watcher->repeat * REDIAL_GROWTH, REDIAL_MAX_S);
        ev_timer_again(loop, watcher);
        return;
    }
    ev_timer_stop(loop, watcher);
    ev_io_set(&api->readable, api->fd, EV_READ);
    ev_io_start(loop, &api->readable);
    await_reply(api);
    transmit(api);
}

void firecracker_api_send(struct firecracker_api *api, const char *request, json_t *body)
{
    auto_free char *text = mem_check(json_dumps(body, JSON_COMPACT));
    bool idle = api->requests.size == 0;

    json_decref(body);
    buf_printf(&api->requests, "%s HTTP/1.1\r\nContent-Length: %zu\r\n\r\n%s", request,
               strlen(text), text);
    buf_append(&api->requests, "", 1);
    if (idle && api->fd >= 0)
        transmit(api);
    else if (idle)
        ev_feed_event(api->loop, &api->redial, EV_TIMER);
}

void firecracker_api_init(struct firecracker_api *api, struct ev_loop *loop)
{
    api->loop = loop;
    api->fd = -1;
    ev_init(&api->readable, on_readable);
    ev_timer_init(&api->redial, on_redial, 0, REDIAL_FIRST_S);
}

void firecracker_api_fini(struct firecracker_api *api)
{
    hang_up(api);
    ev_timer_stop(api->loop, &api->redial);
    buf_fini(&api->requests);
    buf_fini(&api->body);
}
