#include "gateway/http/exchange.h"

#include <inttypes.h>
#include <string.h>

static void wake(struct exchange *exchange)
{
    ev_feed_event(EV_DEFAULT, &exchange->wake, EV_CUSTOM);
}

void exchange_consume(struct exchange *exchange, size_t size)
{
    buf_consume(&exchange->request.body, size);
    if (size > 0)
        wake(exchange);
}

void exchange_set_window(struct exchange *exchange, size_t size)
{
    if (size > exchange->body_window)
        wake(exchange);
    exchange->body_window = size;
}

void exchange_add_header(struct exchange *exchange, const char *name, const char *value)
{
    buf_printf(&exchange->headers, "%s: %s\r\n", name, value);
}

static void send_head(struct exchange *exchange, unsigned status, const char *reason)
{
    buf_printf(&exchange->out, "HTTP/1.1 %u %s\r\n%s\r\n", status, reason,
               buf_text(&exchange->headers));
    wake(exchange);
}

void exchange_begin(struct exchange *exchange, unsigned status, int64_t length)
{
    const struct message *request = &exchange->request;
    bool never_has_body = status == 204 || status == 304;

    exchange->phase = EXCHANGE_ANSWERING;
    exchange->bodiless = never_has_body || request->parser.method == HTTP_HEAD;
    exchange->chunked = length < 0 && !exchange->bodiless && request->parser.http_minor > 0;
    exchange->last |= !request->keep_alive || !exchange_has_all(exchange);
    if (exchange->chunked)
        exchange_add_header(exchange, "Transfer-Encoding", "chunked");
    else if (length >= 0 && !never_has_body)
        buf_printf(&exchange->headers, "Content-Length: %" PRId64 "\r\n", length);
    if (exchange->last)
        exchange_add_header(exchange, "Connection", "close");
    send_head(exchange, status, status < 400 ? "OK" : "Error");
}

void exchange_write(struct exchange *exchange, const void *data, size_t size)
{
    if (size == 0 || exchange->bodiless || exchange_is_over(exchange))
        return;
    if (exchange->chunked)
        buf_printf(&exchange->out, "%zx\r\n", size);
    buf_append(&exchange->out, data, size);
    if (exchange->chunked)
        buf_append(&exchange->out, "\r\n", 2);
    wake(exchange);
}

void exchange_finish(struct exchange *exchange)
{
    if (exchange_is_over(exchange))
        return;
    if (exchange->chunked)
        buf_printf(&exchange->out, "0\r\n\r\n");
    exchange->phase = EXCHANGE_ANSWERED;
    wake(exchange);
}

void exchange_answer(struct exchange *exchange, unsigned status, const char *type, const void *data,
                     size_t size)
{
    if (size > 0)
        exchange_add_header(exchange, "Content-Type", type);
    exchange_begin(exchange, status, (int64_t)size);
    exchange_write(exchange, data, size);
    exchange_finish(exchange);
}

void exchange_tunnel(struct exchange *exchange)
{
    exchange->phase = EXCHANGE_TUNNEL;
    exchange->last = true;
    exchange->request.stage = MESSAGE_IN_BODY;
    exchange_add_header(exchange, "Connection", "Upgrade");
    send_head(exchange, 101, "Switching Protocols");
}

void exchange_break(struct exchange *exchange)
{
    exchange->phase = EXCHANGE_BROKEN;
    wake(exchange);
}

bool exchange_is_congested(struct exchange *exchange)
{
    return exchange->congested |= exchange->out.size >= EXCHANGE_WINDOW;
}
