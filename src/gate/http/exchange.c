#include "gate/http/exchange.h"

#include "base/mem.h"
#include "base/text.h"
#include "gate/http/secrets.h"
#include "gate/http/vet.h"

#include <stdarg.h>
#include <stdio.h>

#define REPLAY_MAX (64 * KiB)
#define ATTEMPTS_MAX 3
#define QUOTE_MAX 256 /* of the guest's own text, in a refusal */

bool exchange_method_is(const struct exchange *exchange, const char *method)
{
    const struct head *head = &exchange->request.head;

    return strcmp(head_text(head, head->method), method) == 0;
}

bool exchange_expects_body(const struct exchange *exchange)
{
    return exchange_method_is(exchange, "POST") || exchange_method_is(exchange, "PUT") ||
           exchange_method_is(exchange, "PATCH");
}

bool exchange_is_idempotent(const struct exchange *exchange)
{
    static const char *const methods[] = {"GET", "HEAD", "OPTIONS", "PUT", "DELETE"};

    for (size_t i = 0; i < ARRAY_SIZE(methods); i++)
        if (exchange_method_is(exchange, methods[i]))
            return true;
    return false;
}

static void message_fini(struct message *message)
{
    head_fini(&message->head);
    head_fini(&message->trailers);
    buf_fini(&message->body);
    *message = (struct message){0};
}

static void discard_body(struct message *message)
{
    buf_fini(&message->body);
    message->ready = 0;
}

static void forgo_replay(struct exchange *exchange)
{
    exchange->unrepeatable = true;
    buf_fini(&exchange->replay);
}

static void await_server(struct exchange *exchange)
{
    exchange->attempts++;
    list_append(&exchange->session->waiting, &exchange->waiting);
    session_dispatch(exchange->session);
}

struct exchange *exchange_start(struct session *session, struct head *request)
{
    struct exchange *exchange = mem_new(struct exchange);

    exchange->session = session;
    list_append(&session->exchanges, &exchange->link);
    head_move(&exchange->request.head, request);
    if (vet_request(exchange))
        await_server(exchange);
    return exchange;
}

void exchange_withdraw(struct exchange *exchange)
{
    struct side *server = take_ptr(exchange->server);

    if (server) {
        server->active--;
        server->ops->drop(server, exchange);
        side_wake(server);
    }
    list_remove(&exchange->waiting);
    discard_body(&exchange->request);
    forgo_replay(exchange);
}

void exchange_free(struct exchange *exchange)
{
    exchange_withdraw(exchange);
    exchange->session->window_lent -= exchange->window_lent;
    list_remove(&exchange->link);
    secrets_free(exchange);
    message_fini(&exchange->request);
    message_fini(&exchange->response);
    for (size_t i = 0; i < exchange->interim_count; i++) {
        head_fini(exchange->interim[i]);
        free(exchange->interim[i]);
    }
    free(exchange);
}

bool exchange_take_interim(struct exchange *exchange, struct head *head)
{
    if (exchange->interim_count == 0)
        return false;
    head_move(head, exchange->interim[0]);
    free(exchange->interim[0]);
    exchange->interim_count--;
    for (size_t i = 0; i < exchange->interim_count; i++)
        exchange->interim[i] = exchange->interim[i + 1];
    return true;
}

void exchange_respond(struct exchange *exchange, struct head *response)
{
    unsigned status = response->status;

    forgo_replay(exchange);
    side_wake(exchange->session->guest);
    if (!vet_response(exchange, response)) {
        head_fini(response);
    } else if (status >= 200 || status == 101) {
        head_move(&exchange->response.head, response);
        exchange->bodiless = status == 204 || status == 304 || exchange_method_is(exchange, "HEAD");
        exchange->tunnel = status == 101;
        if (exchange->tunnel)
            exchange->request.ended = false;
    } else {
        if (exchange->interim_count < EXCHANGE_INTERIM_MAX)
            head_move(exchange->interim[exchange->interim_count++] = mem_new(struct head),
                      response);
        head_fini(response);
    }
}

/*
 * Every byte from a server passes here on its way to the guest, a tunnel's too. Those beyond
 * `ready` may still be changed in place, and none may be held back once the response has ended.
 */
static void pass_response_body(struct exchange *exchange)
{
    if (!secrets_mask_body(exchange))
        return;
    exchange->response.ready = exchange->response.body.size;
    side_wake(exchange->session->guest);
}

static void pass_request_body(struct exchange *exchange)
{
    exchange->request.ready = exchange->request.body.size;
    if (!exchange->server && !list_linked(&exchange->waiting))
        discard_body(&exchange->request);
    side_wake(exchange->server);
}

static void pass_body(struct exchange *exchange, const struct message *message)
{
    if (message == &exchange->response)
        pass_response_body(exchange);
    else
        pass_request_body(exchange);
}

void exchange_add_body(struct exchange *exchange, struct message *message, const void *data,
                       size_t size)
{
    uint8_t *room;

    if (exchange_has_dropped(exchange, message))
        return;
    room = buf_reserve(&message->body, size);
    if (room != data)
        memmove(room, data, size);
    message->body.size += size;
    pass_body(exchange, message);
}

void exchange_end_body(struct exchange *exchange, struct message *message, struct head *trailers)
{
    bool passes = trailers->count == 0 && !trailers->fault;

    if (!passes && message == &exchange->request)
        passes = vet_request_trailers(exchange, trailers);
    else if (!passes)
        passes = vet_response(exchange, trailers);
    if (passes && !exchange_has_dropped(exchange, message)) {
        head_move(&message->trailers, trailers);
        message->ended = true;
        pass_body(exchange, message);
    }
    head_fini(trailers);
}

void exchange_take_body(struct exchange *exchange, struct message *message, size_t size,
                        struct buf *out)
{
    bool is_request = message == &exchange->request;

    if (size == 0)
        return;
    if (is_request && exchange->replay.size + size > REPLAY_MAX)
        forgo_replay(exchange);
    if (is_request && !exchange->unrepeatable)
        buf_append(&exchange->replay, message->body.data, size);

    if (out->size == 0 && size == message->body.size) {
        buf_fini(out);
        *out = message->body;
        message->body = (struct buf){0};
    } else {
        buf_append(out, message->body.data, size);
        buf_consume(&message->body, size);
    }
    message->ready -= size;
    side_wake(is_request ? exchange->session->guest : exchange->server);
}

static void leave_server(struct exchange *exchange)
{
    take_ptr(exchange->server)->active--;
    side_wake(exchange->session->guest);
    session_dispatch(exchange->session);
}

void exchange_release(struct exchange *exchange, const char *why)
{
    leave_server(exchange);
    exchange_withdraw(exchange);
    if (exchange->response.ended)
        return;
    if (exchange_has_response(exchange))
        exchange->cut = true;
    else
        exchange_fail(exchange, 502, "%s gave no usable answer: %s", exchange->host, why);
}

void exchange_retry(struct exchange *exchange, const char *why)
{
    struct message *request = &exchange->request;

    if (exchange->unrepeatable || exchange->attempts == ATTEMPTS_MAX) {
        exchange_release(exchange, why);
        return;
    }
    leave_server(exchange);
    buf_append(&exchange->replay, request->body.data, request->body.size);
    buf_fini(&request->body);
    request->body = exchange->replay;
    request->ready = request->body.size;
    exchange->replay = (struct buf){0};
    await_server(exchange);
}

static void answer(struct exchange *exchange, unsigned status, const char *text)
{
    struct message *response = &exchange->response;
    char length[24];

    message_fini(response);
    buf_printf(&response->body, "hutch: ");
    text_escape(&response->body, text, strlen(text), "", "");
    buf_printf(&response->body, "\n");
    snprintf(length, sizeof(length), "%zu", response->body.size);

    response->head.status = status;
    response->head.length = (int64_t)response->body.size;
    head_add(&response->head, "Content-Type", "text/plain; charset=utf-8");
    head_add(&response->head, "X-Content-Type-Options", "nosniff");
    head_add(&response->head, "Content-Length", length);
    response->ready = response->body.size;
    response->ended = true;

    exchange->local = true;
    exchange->tunnel = exchange->cut = false;
    exchange->bodiless = exchange_method_is(exchange, "HEAD");
    if (exchange->bodiless)
        discard_body(response);
}

void exchange_fail(struct exchange *exchange, unsigned status, const char *format, ...)
{
    char text[2 * KiB];
    va_list args;

    va_start(args, format);
    vsnprintf(text, sizeof(text), format, args);
    va_end(args);

    exchange_withdraw(exchange);
    side_wake(exchange->session->guest);
    if (exchange->local)
        return;
    if (!exchange->answering) {
        answer(exchange, status, text);
    } else {
        discard_body(&exchange->response);
        exchange->response.ended = false;
        exchange->cut = true;
    }
}

/* The host that was judged; or, of a request that did not get that far, what it calls its host. */
static const char *blamed_host(const struct exchange *exchange)
{
    const struct head *head = &exchange->request.head;
    const struct field *host = head_find(head, FIELD_HOST);

    if (*exchange->host)
        return exchange->host;
    if (head->authority.size > 0)
        return head_text(head, head->authority);
    return host && host->value.size > 0 ? head_text(head, host->value) : exchange->session->sni;
}

void exchange_refuse(struct exchange *exchange, unsigned status, const char *reason,
                     const char *rule)
{
    const struct head *head = &exchange->request.head;
    const char *host = blamed_host(exchange), *target = head_text(head, head->target);
    auto_free char *request = mem_printf("%.32s %.*s", head_text(head, head->method),
                                         (int)MIN(strcspn(target, "?"), QUOTE_MAX), target);

    if (exchange->local)
        return;
    gate_report_denial((struct inner_egress_denied_params){
        .layer = "http",
        .reason = reason,
        .rule = rule,
        .name = host,
        .address = exchange->session->flow->address,
        .port = exchange->session->flow->port,
        .request = head->method.size > 0 ? request : NULL,
    });
    exchange_fail(exchange, status, "blocked a request%s%.*s: %s%s%s%s", host ? " to " : "",
                  QUOTE_MAX, host ?: "", reason, rule ? " (rule: " : "", rule ?: "",
                  rule ? ")" : "");
}
