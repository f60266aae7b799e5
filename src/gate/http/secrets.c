#include "gate/http/secrets.h"

#include "base/mem.h"
#include "gate/http/carry.h"
#include "gate/mask_body.h"
#include "secret/binding.h"

#include <string.h>

/* An exchange has this only if a secret may have to do with it. */
struct secrecy {
    /* The request as the guest wrote it. */
    struct buf fields;
    struct span target;

    bool carried;
    struct needles needles;
    size_t lasting; /* how many of those date from the request; the rest follow the keyring */
    struct mask_body body;
    bool settled; /* `body` has followed the response from its head on */
};

static struct secrecy *secrecy_of(struct exchange *exchange)
{
    const struct head *head = &exchange->request.head;

    if (!exchange->secrecy) {
        exchange->secrecy = mem_new(struct secrecy);
        exchange->secrecy->target = head->target;
        buf_append(&exchange->secrecy->fields, head->fields, head->count * sizeof *head->fields);
    }
    return exchange->secrecy;
}

void secrets_free(struct exchange *exchange)
{
    auto_free struct secrecy *secrecy = take_ptr(exchange->secrecy);

    if (!secrecy)
        return;
    buf_fini(&secrecy->fields);
    needles_keep(&secrecy->needles, 0);
    mask_body_fini(&secrecy->body);
}

static bool is_bound_to(const struct key *key, const struct exchange *exchange)
{
    return key->rules && binding_has_host(key->rules, exchange->host);
}

void secrets_review(struct exchange *exchange)
{
    if (exchange->secrecy)
        needles_keep(&exchange->secrecy->needles, exchange->secrecy->lasting);
    each_key (key) {
        if (key->value.size > 0 && is_bound_to(key, exchange))
            needles_add_value(&secrecy_of(exchange)->needles, key_value(key));
    }
}

/* The request. */

static struct policy_request request_of(const struct exchange *exchange)
{
    const struct head *head = &exchange->request.head;

    return (struct policy_request){
        .method = head_text(head, head->method),
        .https = exchange->session->sni && !exchange->by_address,
        .name = exchange->host,
        .port = exchange->session->flow->port,
        .target = head_text(head, exchange->secrecy->target),
    };
}

static void restore_request(struct exchange *exchange)
{
    const struct secrecy *secrecy = secrecy_of(exchange);
    struct head *head = &exchange->request.head;

    head->target = secrecy->target;
    head->count = secrecy->fields.size / sizeof *head->fields;
    if (head->count > 0)
        memcpy(head->fields, secrecy->fields.data, secrecy->fields.size);
}

static bool load(struct exchange *exchange, struct cargo *cargo)
{
    struct head *head = &exchange->request.head;
    struct policy_request request;

    restore_request(exchange);
    request = request_of(exchange);
    *cargo = carry_secrets(head, &request, &exchange->secrecy->needles);
    for (size_t i = 0; i < cargo->count; i++) {
        const char *fault = key_fault(cargo->keys[i]);
        auto_free char *reason = NULL;

        if (!fault)
            continue;
        reason = mem_printf("the secret '%s' %s", cargo->keys[i]->secret->name, fault);
        exchange_refuse(exchange, 403, reason, NULL);
        return false;
    }
    if (head->fault)
        exchange_refuse(exchange, head->fault_status, head->fault, NULL);
    return !head->fault;
}

bool secrets_admit(struct exchange *exchange)
{
    each_key (key) {
        if (key_fault(key) && (!key->rules || is_bound_to(key, exchange)))
            return load(exchange, &(struct cargo){0});
    }
    return true;
}

bool secrets_insert(struct exchange *exchange)
{
    struct policy_request request;
    struct cargo cargo;

    secrets_review(exchange);
    if (!exchange->secrecy)
        return secrets_admit(exchange);
    if (!load(exchange, &cargo))
        return false;
    exchange->secrecy->carried = cargo.count > 0;
    exchange->secrecy->lasting = exchange->secrecy->needles.count;
    request = request_of(exchange);
    for (size_t i = 0; i < cargo.count; i++)
        key_report_use(cargo.keys[i], &request);
    return true;
}

/* The response. */

static bool refuse_reply(struct exchange *exchange, const char *why)
{
    exchange_fail(exchange, 502, "the reply from %s was withheld, as it could hide a secret: %s",
                  exchange->host, why);
    return false;
}

static bool has_field(const struct head *head, const char *name, bool (*test)(const char *value))
{
    head_each (field, head) {
        if (strcasecmp(head_text(head, field->name), name) == 0 &&
            test(head_text(head, field->value)))
            return true;
    }
    return false;
}

static bool is_encoding(const char *value)
{
    return *value && strcasecmp(value, "identity") != 0;
}

static bool is_grpc(const char *type)
{
    static const char *const kinds[] = {"application/grpc", "application/grpc-web",
                                        "application/connect"};
    size_t size = strcspn(type, "+; ");

    for (size_t i = 0; i < ARRAY_SIZE(kinds); i++) {
        if (size == strlen(kinds[i]) && strncasecmp(type, kinds[i], size) == 0)
            return true;
    }
    return false;
}

static bool is_encoded(const struct head *head)
{
    return has_field(head, "Content-Encoding", is_encoding) ||
           has_field(head, "Sec-WebSocket-Extensions", is_encoding);
}

static enum mask_framing framing_of(const struct head *head)
{
    if (head->status == 101)
        return MASK_WEBSOCKET;
    if (head->status == 200 && !is_encoded(head) && has_field(head, "Content-Type", is_grpc))
        return MASK_GRPC;
    return MASK_UNFRAMED;
}

static bool settle_body(struct exchange *exchange, const struct head *head)
{
    struct secrecy *secrecy = exchange->secrecy;
    bool encoded = is_encoded(head);

    secrecy->settled = true;
    if (head->status == 204 || head->status == 304 || exchange_method_is(exchange, "HEAD"))
        return true;
    if (secrecy->carried && (encoded || head->status == 206))
        return refuse_reply(exchange, encoded ? "it is compressed" : "it is partial");
    secrecy->body.may_compress = !secrecy->carried;
    secrecy->body.framing = framing_of(head);
    return true;
}

static void mask_span(const struct needles *needles, struct head *head, struct span span)
{
    if (span.size > 0)
        mask_in_place(needles, head->text.data + span.at, span.size);
}

static bool has_needles(const struct exchange *exchange)
{
    return exchange->secrecy && exchange->secrecy->needles.count > 0;
}

bool secrets_mask_head(struct exchange *exchange, struct head *head)
{
    if (!has_needles(exchange))
        return true;
    if ((head->status >= 200 || head->status == 101) && !settle_body(exchange, head))
        return false;
    mask_span(&exchange->secrecy->needles, head, head->reason);
    head_each (field, head) {
        /* A very short value must not upset the framing. */
        if (field->kind == FIELD_LENGTH)
            continue;
        mask_span(&exchange->secrecy->needles, head, field->name);
        mask_span(&exchange->secrecy->needles, head, field->value);
    }
    return true;
}

bool secrets_mask_body(struct exchange *exchange)
{
    struct secrecy *secrecy = exchange->secrecy;
    struct message *response = &exchange->response;
    auto_buf struct buf fresh = {.wipes = true};
    const char *fault;

    if (!secrecy)
        return true;
    if (response->body.size > response->ready)
        buf_append(&fresh, response->body.data + response->ready,
                   response->body.size - response->ready);
    response->body.size = response->ready;
    fault =
        mask_body_feed(&secrecy->body, &secrecy->needles, fresh.data, fresh.size, &response->body);
    /* The secret came in mid-stream. Any read may end a message, so nothing can be held back. */
    if (!secrecy->settled && framing_of(&response->head) != MASK_UNFRAMED)
        mask_flush(&secrecy->body.message, &secrecy->needles, &response->body);
    if (!fault && response->ended)
        fault = mask_body_end(&secrecy->body, &secrecy->needles, &response->body);
    return !fault || refuse_reply(exchange, fault);
}
