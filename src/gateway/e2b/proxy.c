/*
 * A request for a server in the guest, on a connection of its own. Both messages are parsed and
 * framed anew, so neither side can slip a second one past us. A WebSocket then passes as it is.
 */
#include "gateway/e2b/routes.h"

#include "base/mem.h"
#include "base/text.h"
#include "gateway/e2b/describe.h"

#define TRAFFIC_TOKEN "E2b-Traffic-Access-Token"

struct proxy {
    uint32_t input;
    struct buf to_guest, from_guest;
    struct message response;
    bool is_chunked, wants_tunnel;
};

static bool is_websocket(const struct message *message)
{
    return strcasecmp(message_header(message, "Upgrade") ?: "", "websocket") == 0;
}

/* The request. */

/* The guest's own server may have keys and tokens in headers of the same names. */
static char *list_our_headers(const struct errand *errand)
{
    const struct gateway *gateway = errand->gateway;
    char id[PUBLIC_ID_SIZE];
    bool has_key, has_token;

    public_id_of(errand, errand->sandbox, id);
    has_key = accounts_by_key(&gateway->accounts, errand_header(errand, "X-API-Key") ?: "");
    has_token =
        token_matches(&gateway->tokens, TOKEN_ACCESS, id, errand_header(errand, "X-Access-Token"));
    return mem_printf("E2b-Sandbox-Id, E2b-Sandbox-Port, " TRAFFIC_TOKEN "%s%s",
                      has_key ? ", X-API-Key" : "", has_token ? ", X-Access-Token" : "");
}

static void write_head(struct errand *errand, struct proxy *proxy)
{
    const struct message *request = &errand->exchange->request;
    auto_free char *ours = list_our_headers(errand);
    const char *length = message_header(request, "Content-Length");
    struct buf *out = &proxy->to_guest;

    proxy->is_chunked = request->parser.flags & F_CHUNKED;
    proxy->wants_tunnel = is_websocket(request) && !proxy->is_chunked && !length;
    buf_printf(out, "%s %s HTTP/1.1\r\n", message_method(request), message_target(request));
    message_copy_headers(request, ours, out);
    if (proxy->is_chunked)
        buf_printf(out, "Transfer-Encoding: chunked\r\n");
    else if (length)
        buf_printf(out, "Content-Length: %s\r\n", length);
    buf_printf(out, "Connection: %s\r\n\r\n",
               proxy->wants_tunnel ? "Upgrade\r\nUpgrade: websocket" : "close");
}

/* Returns whether there was anything to take. */
static bool take_body(struct proxy *proxy, struct exchange *exchange)
{
    const struct buf *body = &exchange->request.body;

    if (body->size == 0 && !(proxy->is_chunked && exchange_has_all(exchange)))
        return false;
    if (proxy->is_chunked)
        buf_printf(&proxy->to_guest, "%zx\r\n", body->size);
    buf_append(&proxy->to_guest, body->data, body->size);
    if (proxy->is_chunked)
        buf_printf(&proxy->to_guest, "\r\n");
    proxy->is_chunked &= body->size > 0;
    exchange_consume(exchange, body->size);
    return true;
}

static void send_more(struct errand *errand)
{
    struct proxy *proxy = errand->state;
    struct buf *out = &proxy->to_guest;

    if (errand_is_over(errand))
        return;
    do
        buf_consume(out, hutch_upload_write(errand->hutch, proxy->input, out->data, out->size));
    while (out->size == 0 && take_body(proxy, errand->exchange));
    if (out->size == 0 && errand->exchange->phase == EXCHANGE_TUNNEL &&
        exchange_has_all(errand->exchange))
        hutch_upload_end(errand->hutch, proxy->input);
}

static void on_room(void *arg, uint32_t stream)
{
    send_more(arg);
}

/* The response. */

static void expect_response(struct errand *errand)
{
    struct proxy *proxy = errand->state;

    message_reset(&proxy->response, HTTP_RESPONSE);
    proxy->response.bodiless = errand->exchange->request.parser.method == HTTP_HEAD;
}

static void refuse_response(struct errand *errand, const char *why)
{
    errand_refuse(errand, FAULT_UNREACHABLE, "port %u gave no proper answer: %s", errand->port,
                  why);
}

static void pass_head(struct errand *errand)
{
    struct proxy *proxy = errand->state;
    struct exchange *exchange = errand->exchange;
    const char *length = message_header(&proxy->response, "Content-Length");
    unsigned status = proxy->response.parser.status_code;

    if (status == 101 && proxy->wants_tunnel && is_websocket(&proxy->response)) {
        message_copy_headers(&proxy->response, "", &exchange->headers);
        exchange_add_header(exchange, "Upgrade", "websocket");
        exchange_tunnel(exchange);
    } else if (status < 100 || status == 101 || status > 599) {
        refuse_response(errand, "its status is out of place");
    } else if (status < 200) {
        expect_response(errand);
    } else {
        message_copy_headers(&proxy->response, "", &exchange->headers);
        exchange_begin(exchange, status, length ? strtoll(length, NULL, 10) : EXCHANGE_CHUNKED);
    }
}

static void pass_on(struct errand *errand, struct buf *bytes)
{
    errand_write(errand, bytes->data, bytes->size);
    buf_consume(bytes, bytes->size);
}

static void on_output(void *arg, uint64_t offset, const void *data, size_t size)
{
    struct errand *errand = arg;
    struct proxy *proxy = errand->state;
    struct message *response = &proxy->response;
    struct error err;

    if (!errand_is_over(errand))
        buf_append(&proxy->from_guest, data, size);
    while (proxy->from_guest.size > 0 && !errand_is_over(errand)) {
        if (errand->exchange->phase == EXCHANGE_TUNNEL) {
            pass_on(errand, &proxy->from_guest);
        } else if (message_read(response, &proxy->from_guest, &err) < 0) {
            refuse_response(errand, err.message);
        } else if (response->stage != MESSAGE_IN_HEAD) {
            if (errand->exchange->phase == EXCHANGE_UNANSWERED)
                pass_head(errand);
            pass_on(errand, &response->body);
            if (response->stage == MESSAGE_WHOLE && errand->exchange->phase == EXCHANGE_ANSWERING)
                exchange_finish(errand->exchange);
        }
    }
}

static void on_output_end(void *arg, uint32_t stream)
{
    struct errand *errand = arg;
    struct proxy *proxy = errand->state;
    struct error err;

    if (errand_is_over(errand))
        return;
    if (message_read_end(&proxy->response, &err) < 0)
        refuse_response(errand, err.message);
    else
        exchange_finish(errand->exchange);
}

/* The connection. */

static void on_closed(void *arg, const struct hutch_error *error, const struct hutch_empty *empty)
{
    struct errand *errand = arg;

    if (error && error->code == HUTCH_ERR_CONNECTION_REFUSED)
        errand_refuse(errand, FAULT_UNREACHABLE,
                      "the sandbox is running, but the port is not open");
    if (!errand_has_failed(errand, error))
        refuse_response(errand, "the connection has ended");
}

static void on_free(struct errand *errand)
{
    struct proxy *proxy = errand->state;

    buf_fini(&proxy->to_guest);
    buf_fini(&proxy->from_guest);
    message_fini(&proxy->response);
}

static void dial(struct errand *errand)
{
    struct proxy *proxy = errand_new_state(errand, struct proxy);
    struct hutch_port_connect_params params = {errand->sandbox, errand->port};

    errand->on_body = send_more;
    errand->on_free = on_free;
    write_head(errand, proxy);
    expect_response(errand);
    params.input = proxy->input = hutch_upload_open(errand->hutch, on_room, errand);
    params.output = errand->downloads[0] = hutch_download_open(errand->hutch, on_output, errand);
    hutch_download_on_end(errand->hutch, params.output, on_output_end);
    errand_await(errand, hutch_port_connect_async(errand->hutch, &params, on_closed, errand));
}

static void on_sandbox(void *arg, const struct hutch_error *error,
                       const struct hutch_sandbox *sandbox)
{
    struct errand *errand = arg;
    char id[PUBLIC_ID_SIZE];

    if (has_gone(errand, error, sandbox))
        return;
    public_id_of(errand, errand->sandbox, id);
    if (has_public_ports(sandbox) || token_matches(&errand->gateway->tokens, TOKEN_TRAFFIC, id,
                                                   errand_header(errand, TRAFFIC_TOKEN)))
        dial(errand);
    else
        errand_refuse(errand, FAULT_DENIED, TRAFFIC_TOKEN " is missing or wrong");
}

void proxy_start(struct errand *errand)
{
    look_up_sandbox(errand, on_sandbox);
}
