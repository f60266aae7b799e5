#include "gate/http/vet.h"

#include "base/text.h"
#include "gate/http/field.h"
#include "gate/http/secrets.h"
#include "gate/http/target.h"

#define HOP_BY_HOP (FIELD_CONNECTION | FIELD_CODING | FIELD_HOP)

static struct verdict denial(const char *reason)
{
    return (struct verdict){.access = HUTCH_ACCESS_DENIED, .reason = reason};
}

/* A server may pass a request on to the address in its Host, so that one must not be denied. */
static struct verdict judge_literal(const struct exchange *exchange, struct verdict of_flow)
{
    struct address address;
    struct verdict verdict;

    if (!address_parse(exchange->host, &address))
        return of_flow;
    verdict = policy_address(gate.policy, &address, exchange->session->flow->port, false);
    return verdict_forbids(verdict) ? verdict : of_flow;
}

static struct verdict judge(const struct exchange *exchange, bool *by_address)
{
    const struct session *session = exchange->session;
    const struct head *head = &exchange->request.head;
    struct policy_request request = {
        .method = head_text(head, head->method),
        .https = session->sni != NULL,
        .name = exchange->host,
        .port = session->flow->port,
        .target = head_text(head, head->target),
    };
    struct verdict of_flow = flow_judge_address(session->flow), verdict;

    *by_address = !exchange->host_is_name;
    if (session->sni && !text_equal(exchange->host, session->sni))
        return denial("the TLS connection was opened for another host");
    if (verdict_forbids(of_flow))
        return of_flow;
    if (!exchange->host_is_name)
        return judge_literal(exchange, of_flow);

    verdict = policy_request(gate.policy, &request);
    if (verdict_forbids(verdict))
        return verdict;
    if (verdict_allows(verdict) && flow_has_name(session->flow, exchange->host))
        return verdict;

    *by_address =
        !session->sni && verdict_allows(of_flow) &&
        policy_connect(gate.policy, request.name, request.port).access != HUTCH_ACCESS_INSPECTED;
    if (*by_address)
        return of_flow;
    return verdict_allows(verdict) ? denial("it was sent to the address of another host") : verdict;
}

static bool enforce(struct exchange *exchange, struct verdict verdict)
{
    if (!verdict_allows(verdict))
        exchange_refuse(exchange, 403, verdict.reason, verdict_rule(verdict));
    return verdict_allows(verdict);
}

static bool check_method(struct exchange *exchange)
{
    struct head *head = &exchange->request.head;
    size_t plain = strspn(head_text(head, head->method), "ABCDEFGHIJKLMNOPQRSTUVWXYZ-_");

    /* Some servers would take "delete" for the method that a rule denies. */
    if (plain == 0 || plain != head->method.size)
        return head_reject(head, 501, "its method is not in capital letters");
    if (exchange_method_is(exchange, "CONNECT"))
        return head_reject(head, 405, "CONNECT would make a tunnel that cannot be inspected");
    return true;
}

/* Removes what Connection names. It has no say over the host or the framing. */
static void strip_nominated(struct head *head)
{
    if (!head_find(head, FIELD_CONNECTION))
        return;
    head_each (field, head)
        if ((field->kind & (FIELD_PLAIN | FIELD_HEAD_ONLY | FIELD_COOKIE)) &&
            head_lists(head, FIELD_CONNECTION, head_text(head, field->name)))
            field->kind = FIELD_HOP;
}

/* Leaves one field of a kind, with just `token`, if that was listed; and otherwise none. */
static void reduce(struct head *head, enum field_kind kind, const char *token)
{
    bool wanted = head_lists(head, kind, token);

    head_each (field, head) {
        if (field->kind != kind)
            continue;
        if (wanted)
            head_set(head, field, token);
        else
            field->kind = FIELD_HOP;
        wanted = false;
    }
}

static bool is_websocket_upgrade(const struct head *head)
{
    return head_lists(head, FIELD_UPGRADE, "websocket") &&
           head_lists(head, FIELD_CONNECTION, "upgrade");
}

static void clean_request(struct exchange *exchange)
{
    struct head *head = &exchange->request.head;

    exchange->websocket =
        head->length == 0 && exchange_method_is(exchange, "GET") && is_websocket_upgrade(head);
    strip_nominated(head);
    reduce(head, FIELD_UPGRADE, "websocket");
    reduce(head, FIELD_TE, "trailers");
    reduce(head, FIELD_EXPECT, "100-continue");
    head_strip(head, HOP_BY_HOP | FIELD_ROUTING | (exchange->websocket ? 0 : FIELD_UPGRADE));
}

bool vet_request(struct exchange *exchange)
{
    struct head *head = &exchange->request.head;

    if (head->fault || !check_method(exchange) || !target_settle(exchange)) {
        exchange_refuse(exchange, head->fault_status, head->fault, NULL);
        return false;
    }
    if (!enforce(exchange, judge(exchange, &exchange->by_address)))
        return false;
    clean_request(exchange);
    return secrets_admit(exchange);
}

bool vet_request_trailers(struct exchange *exchange, struct head *trailers)
{
    head_strip(trailers, ~(unsigned)FIELD_PLAIN);
    if (head_check(trailers))
        return true;
    exchange_refuse(exchange, trailers->fault_status, trailers->fault, NULL);
    return false;
}

static void check_status(const struct exchange *exchange, struct head *head)
{
    if (!field_value_is_valid(head_text(head, head->reason), head->reason.size))
        head_reject(head, 502, "its status line has a forbidden character");
    if (head->status == 101 && !(exchange->websocket && is_websocket_upgrade(head)))
        head_reject(head, 502, "it switches to a protocol that was not asked for");
}

static void clean_response(struct head *head)
{
    unsigned unwanted = HOP_BY_HOP | FIELD_TE | FIELD_ALT_SVC;

    if (head->status != 101)
        unwanted |= FIELD_UPGRADE;
    if (head->status < 200 || head->status == 204)
        unwanted |= FIELD_LENGTH;
    strip_nominated(head);
    head_strip(head, unwanted);
}

bool vet_response(struct exchange *exchange, struct head *head)
{
    if (head->status == 0) {
        head_strip(head, ~(unsigned)FIELD_PLAIN);
        head_check(head);
    } else {
        check_status(exchange, head);
        clean_response(head);
    }
    if (head->fault) {
        exchange_fail(exchange, 502, "%s gave no usable answer: %s", exchange->host, head->fault);
        return false;
    }
    return secrets_mask_head(exchange, head);
}

bool vet_server(const struct session *session, const char *name)
{
    struct verdict of_flow = flow_judge_address(session->flow);

    if (!name)
        return verdict_allows(of_flow);
    return !verdict_forbids(of_flow) &&
           verdict_allows(policy_connect(gate.policy, name, session->flow->port));
}

void vet_again(struct exchange *exchange)
{
    bool by_address;

    secrets_review(exchange);
    if (exchange->local || !enforce(exchange, judge(exchange, &by_address)))
        return;
    /* A new request would take the other way, but this one is bound to the way it took. */
    if (!vet_server(exchange->session, exchange_server_name(exchange)))
        enforce(exchange, denial("the rule that allowed it is gone"));
}
