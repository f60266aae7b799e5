/*
 * Whatever happens to a connection, be it on its socket or in its handler, ends in advance(). That
 * parses what has come, sends what is queued, and decides what to wait for and for how long.
 *
 * No queue grows past its window: the socket is not read while the handler is behind, and the
 * handler is told when the client is.
 */
#include "gateway/http/client.h"

#include "base/mem.h"
#include "gateway/http/wire.h"

enum wait {
    WAIT_HANDLER,  /* which may take any time */
    WAIT_REQUEST,  /* all of it must come in time */
    WAIT_PROGRESS, /* some byte must move in time */
    WAIT_GOODBYE,
};

struct client {
    struct server *server;
    struct list node;
    struct wire wire;
    struct buf in;
    struct exchange exchange;
    enum {
        CLIENT_ASKING,
        CLIENT_SERVED,   /* a handler has the exchange */
        CLIENT_FLUSHING, /* its last response is on the way */
        CLIENT_LEAVING,  /* that is sent; to close on unread bytes would reset it, and lose it */
    } state;
    bool is_new, has_hung_up, has_moved;
    enum wait wait;
    ev_io io;
    ev_timer deadline;
};

static void enlist(struct client *client, struct list *list)
{
    list_remove(&client->node);
    list_append(list, &client->node);
}

static void end_exchange(struct client *client)
{
    struct exchange *exchange = &client->exchange;
    bool is_last = exchange->last;

    if (!exchange_is_over(exchange))
        exchange->phase = EXCHANGE_BROKEN;
    if (exchange->on_end)
        exchange->on_end(exchange->arg);
    message_fini(&exchange->request);
    buf_fini(&exchange->headers);
    *exchange = (struct exchange){
        .body_window = EXCHANGE_WINDOW, .out = exchange->out, .wake = exchange->wake};
    message_reset(&exchange->request, HTTP_REQUEST);
    client->state = is_last ? CLIENT_FLUSHING : CLIENT_ASKING;
    client->wait = WAIT_HANDLER;
}

static void dismiss(struct client *client)
{
    wire_close(&client->wire, client->state == CLIENT_SERVED || client->exchange.out.size > 0);
    end_exchange(client);
    ev_io_stop(EV_DEFAULT, &client->io);
    ev_timer_stop(EV_DEFAULT, &client->deadline);
    ev_clear_pending(EV_DEFAULT, &client->exchange.wake);
    buf_fini(&client->exchange.out);
    buf_fini(&client->in);
    list_remove(&client->node);
    client->server->client_count--;
    free(client);
}

void client_dismiss_first(struct list *clients)
{
    dismiss(container_of(clients->next, struct client, node));
}

static void reject(struct client *client, const struct error *err)
{
    struct exchange *exchange = &client->exchange;

    client->state = CLIENT_SERVED;
    exchange->last = true;
    if (exchange->phase == EXCHANGE_UNANSWERED)
        exchange_answer(exchange, err->code == HUTCH_ERR_TOO_LARGE ? 431 : 400, "text/plain",
                        err->message, strlen(err->message));
    else
        exchange_break(exchange);
}

static void hand_over(struct client *client)
{
    struct exchange *exchange = &client->exchange;

    client->state = CLIENT_SERVED;
    client->is_new = false;
    enlist(client, &client->server->busy);
    client->server->on_request(client->server, exchange);
    if (exchange->phase == EXCHANGE_UNANSWERED && !exchange_has_all(exchange) &&
        exchange->request.parser.http_minor > 0 && message_header(&exchange->request, "Expect"))
        buf_printf(&exchange->out, "HTTP/1.1 100 Continue\r\n\r\n");
}

static bool wants_bytes(const struct client *client)
{
    const struct exchange *exchange = &client->exchange;

    if (client->state == CLIENT_ASKING)
        return exchange->out.size == 0;
    return client->state == CLIENT_SERVED && !exchange_is_over(exchange) &&
           !exchange_has_all(exchange) && exchange->request.body.size < exchange->body_window;
}

static void parse(struct client *client)
{
    struct exchange *exchange = &client->exchange;
    struct error err;

    if (client->state >= CLIENT_FLUSHING)
        buf_consume(&client->in, client->in.size);
    if (!wants_bytes(client) || (client->in.size == 0 && !client->has_hung_up))
        return;

    if (exchange->phase == EXCHANGE_TUNNEL) {
        buf_append(&exchange->request.body, client->in.data, client->in.size);
        buf_consume(&client->in, client->in.size);
        if (client->has_hung_up)
            exchange->request.stage = MESSAGE_WHOLE;
    } else if (message_read(&exchange->request, &client->in, &err) < 0) {
        reject(client, &err);
        return;
    }
    if (client->state == CLIENT_ASKING && exchange->request.stage != MESSAGE_IN_HEAD)
        hand_over(client);
    else if (exchange->on_body)
        exchange->on_body(exchange->arg);
}

/* Both of these return false if the client has gone. */

static bool receive(struct client *client)
{
    ssize_t size = wire_read(&client->wire, &client->in);

    client->has_moved |= size > 0 && client->exchange.out.size == 0;
    client->has_hung_up |= size == 0;
    if (size == 0) /* That is how a client gives up, except where it may be half of a close. */
        return client->exchange.phase == EXCHANGE_TUNNEL || client->state == CLIENT_FLUSHING;
    return size > 0 || errno == EAGAIN;
}

static bool transmit(struct client *client)
{
    while (client->exchange.out.size > 0) {
        ssize_t size = wire_write(&client->wire, &client->exchange.out);

        if (size <= 0)
            return size < 0 && errno == EAGAIN;
        client->has_moved = true;
    }
    return true;
}

static enum wait next_wait(const struct client *client)
{
    const struct exchange *exchange = &client->exchange;

    if (client->state == CLIENT_LEAVING)
        return WAIT_GOODBYE;
    /* While we do not read, we would not see it go. */
    if (exchange->out.size > 0 || client->has_hung_up || client->in.size >= EXCHANGE_WINDOW)
        return WAIT_PROGRESS;
    if (client->state == CLIENT_ASKING)
        return client->is_new || exchange->request.head_size > 0 ? WAIT_REQUEST : WAIT_PROGRESS;
    if (!wants_bytes(client) || exchange->phase == EXCHANGE_TUNNEL)
        return WAIT_HANDLER;
    return exchange->streams ? WAIT_PROGRESS : WAIT_REQUEST;
}

static void watch(struct client *client)
{
    const struct server *server = client->server;
    enum wait wait = next_wait(client);
    int events = (client->in.size < EXCHANGE_WINDOW && !client->has_hung_up ? EV_READ : 0) |
                 (client->exchange.out.size > 0 || client->wire.read_wants_write ? EV_WRITE : 0);

    if (events != (client->io.events & (EV_READ | EV_WRITE))) {
        ev_io_stop(EV_DEFAULT, &client->io);
        ev_io_set(&client->io, client->wire.fd, events);
        ev_io_start(EV_DEFAULT, &client->io);
    }
    if (wait != client->wait || wait == WAIT_HANDLER ||
        (wait == WAIT_PROGRESS && client->has_moved)) {
        client->deadline.repeat = wait == WAIT_HANDLER    ? 0
                                  : wait == WAIT_PROGRESS ? server->stall_timeout_s
                                                          : server->request_timeout_s;
        ev_timer_again(EV_DEFAULT, &client->deadline);
    }
    client->wait = wait;
    client->has_moved = false;
}

static void advance(struct client *client)
{
    struct exchange *exchange = &client->exchange;

    parse(client);
    if (!transmit(client) || exchange->phase == EXCHANGE_BROKEN) {
        dismiss(client);
        return;
    }
    /* Its handler answers for a large response until most of that has gone. */
    if (exchange->phase == EXCHANGE_ANSWERED && exchange->out.size < EXCHANGE_WINDOW)
        end_exchange(client);

    if (exchange->out.size == 0 && exchange->congested) {
        exchange->congested = false;
        exchange->on_room(exchange->arg);
    } else if (exchange->out.size == 0 && client->state != CLIENT_SERVED) {
        if (client->has_hung_up) {
            dismiss(client);
            return;
        }
        if (client->state == CLIENT_FLUSHING) {
            client->state = CLIENT_LEAVING;
            wire_finish(&client->wire);
        }
        if (client->state == CLIENT_ASKING && client->in.size > 0)
            ev_feed_event(EV_DEFAULT, &exchange->wake, EV_CUSTOM);
    }
    if (client->state != CLIENT_SERVED)
        enlist(client, &client->server->idle);
    watch(client);
}

static void on_io(struct ev_loop *loop, ev_io *watcher, int events)
{
    struct client *client = container_of(watcher, struct client, io);

    if (((events & EV_READ) || client->wire.read_wants_write) && !receive(client))
        dismiss(client);
    else
        advance(client);
}

static void on_wake(struct ev_loop *loop, ev_async *watcher, int events)
{
    advance(container_of(watcher, struct client, exchange.wake));
}

static void on_deadline(struct ev_loop *loop, ev_timer *watcher, int events)
{
    dismiss(container_of(watcher, struct client, deadline));
}

void client_welcome(struct server *server, int fd)
{
    struct client *client = mem_new(struct client);

    *client = (struct client){server, .exchange.body_window = EXCHANGE_WINDOW, .is_new = true};
    server->client_count++;
    enlist(client, &server->idle);
    wire_init(&client->wire, fd, server->identity);
    message_reset(&client->exchange.request, HTTP_REQUEST);
    ev_init(&client->io, on_io);
    ev_init(&client->deadline, on_deadline);
    ev_init(&client->exchange.wake, on_wake);
    watch(client);
}
