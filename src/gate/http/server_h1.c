/* A server that speaks HTTP/1. It gets one request at a time. */
#include "gate/http/h1.h"
#include "gate/http/servers.h"

struct server {
    struct side side;
    struct exchange *exchange;
    struct h1_reader reader;
    struct h1_writer writer;
    bool asked;     /* the request's head has been written */
    bool reused;    /* it has served before, and may have been closing when it was asked again */
    bool last;      /* it is not to be asked again */
    bool abandoned; /* in the middle of an exchange */
};

static void write_head(struct server *server)
{
    const struct exchange *exchange = server->exchange;
    const struct head *head = &exchange->request.head;
    const char *connection = head_find(head, FIELD_TE) ? "TE" : NULL;

    /* A server that expects no body may take one for the next request, unjudged. */
    server->last = head->length != 0 && !exchange_expects_body(exchange);
    if (server->last)
        connection = "close";
    else if (exchange->websocket)
        connection = "Upgrade";
    server->writer = h1_write_request(&server->side.out, exchange, connection);
    server->asked = true;
}

static bool has_sent_all(const struct server *server)
{
    return server->writer.done && server->side.out.size == 0;
}

static void accept_head(struct server *server)
{
    struct exchange *exchange = server->exchange;
    struct h1_reader *reader = &server->reader;

    exchange_respond(exchange, &reader->head);
    if (!server->exchange || !exchange_has_response(exchange)) {
        h1_reader_reset(reader, HTTP_RESPONSE);
        return;
    }
    /* One that answers early may not have read the rest as a body. */
    server->last |= !reader->keep_alive || !has_sent_all(server) || exchange->tunnel;
    if (exchange->tunnel) {
        reader->framing = H1_UNTIL_CLOSE;
        server->writer = (struct h1_writer){H1_UNTIL_CLOSE};
    } else if (exchange->bodiless) {
        reader->framing = H1_SIZED;
        reader->left = 0;
    }
}

static enum h1_progress read_response(struct server *server)
{
    struct exchange *exchange = server->exchange;
    enum h1_progress progress;

    while (!exchange_has_response(exchange)) {
        progress = h1_read_head(&server->reader, &server->side);
        if (progress != H1_DONE)
            return progress;
        accept_head(server);
        if (!server->exchange)
            return H1_FAULT;
    }
    if (exchange->response.ended)
        return H1_DONE;
    progress = h1_read_body(&server->reader, &server->side, exchange, &exchange->response);
    if (progress == H1_DONE)
        exchange_end_body(exchange, &exchange->response, &server->reader.head);
    return progress;
}

/* Between responses, anything from a server means that it is finished with the connection. */
static bool is_quiet(struct side *side)
{
    return side->in.size == 0 && !side_fill(side, H1_HEAD_READ) && !side->eof;
}

static void hang_up(struct server *server, bool retry, const char *why)
{
    if (retry)
        exchange_retry(take_ptr(server->exchange), why);
    else
        exchange_release(take_ptr(server->exchange), why);
    server->abandoned = true;
}

/* The response is whole. The rest of the request still goes, unless the server is against that. */
static void finish(struct server *server)
{
    struct exchange *exchange = server->exchange;
    struct side *side = &server->side;

    if (has_sent_all(server)) {
        exchange_release(take_ptr(server->exchange), NULL);
        h1_reader_reset(&server->reader, HTTP_RESPONSE);
        server->asked = false;
        server->reused = true;
    } else if (side->deaf ||
               (!exchange->tunnel && (exchange->response.head.status >= 300 || !is_quiet(side)))) {
        hang_up(server, false, NULL);
    }
}

static void converse(struct server *server)
{
    static const char closed[] = "it closed the connection";
    struct exchange *exchange = server->exchange;
    struct side *side = &server->side;
    enum h1_progress progress;

    if (!server->asked && server->reused && !is_quiet(side)) {
        hang_up(server, true, closed);
        return;
    }
    if (!server->asked)
        write_head(server);
    h1_write_body(&server->writer, side, exchange, &exchange->request);

    progress = read_response(server);
    if (!server->exchange)
        return;
    if (progress == H1_DONE)
        finish(server);
    else if (progress == H1_FAULT)
        hang_up(server, false, server->reader.head.fault);
    else if (side->eof && !exchange_has_response(exchange))
        hang_up(server,
                server->reused && server->reader.overhead == 0 && exchange_is_idempotent(exchange),
                closed);
}

static void step(struct side *side)
{
    struct server *server = container_of(side, struct server, side);

    if (server->exchange)
        converse(server);
    if (!server->exchange && (server->abandoned || server->last || side->deaf || !is_quiet(side)))
        side_close(side);
    /* A burst of streams leaves many, each of which counts against the sandbox's connections. */
    else if (!server->exchange && side->session->guest_is_h2 && !ev_is_active(&side->idle))
        side_close_after(side, SESSION_SPARE_SERVER_S);
}

static enum side_room room(struct side *side, const struct exchange *exchange)
{
    struct server *server = container_of(side, struct server, side);

    return server->exchange || server->abandoned ? SIDE_FULL : SIDE_HAS_ROOM;
}

static void take(struct side *side, struct exchange *exchange)
{
    struct server *server = container_of(side, struct server, side);

    server->exchange = exchange;
    side_close_after(side, 0);
    /* What cannot be sent twice is worth a last look at whether the server is still there. */
    side->readable |= server->reused && !exchange_is_idempotent(exchange);
}

static void drop(struct side *side, struct exchange *exchange)
{
    struct server *server = container_of(side, struct server, side);

    server->exchange = NULL;
    server->abandoned = server->asked;
}

static void fini(struct side *side)
{
    struct server *server = container_of(side, struct server, side);

    /* A reset takes back what the kernel has not sent yet, and cannot pass for a tunnel's end. */
    if (server->abandoned)
        conn_abort(take_ptr(side->conn));
    head_fini(&server->reader.head);
}

struct side *server_h1_new(struct session *session, struct conn *conn)
{
    static const struct side_ops ops = {step, fini, room, take, drop};
    struct server *server = side_new(sizeof(*server), &ops, session, conn);

    h1_reader_reset(&server->reader, HTTP_RESPONSE);
    return &server->side;
}
