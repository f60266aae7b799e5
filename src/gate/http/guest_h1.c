/* A guest that speaks HTTP/1. A pipelined request is not looked at until its turn has come. */
#include "gate/http/guest.h"
#include "gate/http/h1.h"

/* A guest that has stopped sending may be waiting, or gone. Only a write would tell. */
#define HALF_CLOSED_TIMEOUT_S 60

struct guest {
    struct side side;
    struct exchange *exchange;
    struct h1_reader reader;
    struct h1_writer writer;
    bool last;    /* no request after this one will be served */
    bool garbled; /* nor can the rest of this one be read */
    bool closing;
};

static void start_exchange(struct guest *guest)
{
    struct session *session = guest->side.session;
    enum h1_progress progress = h1_read_head(&guest->reader, &guest->side);

    if (progress == H1_WAITING) {
        guest->closing = guest->side.eof;
        if (guest->reader.overhead > 0)
            session_await_head(session);
        return;
    }
    session_set_deadline(session, 0);
    if (guest->reader.is_1_0)
        head_strip(&guest->reader.head, FIELD_EXPECT | FIELD_UPGRADE);
    guest->garbled = progress == H1_FAULT;
    guest->writer = (struct h1_writer){0};
    guest->exchange = exchange_start(session, &guest->reader.head);

    /* What follows a CONNECT, or anything else that made no sense, may not be HTTP at all. */
    guest->last = !guest->reader.keep_alive ||
                  (guest->exchange->local && guest->exchange->response.head.status != 403);
}

static void read_request(struct guest *guest)
{
    struct exchange *exchange = guest->exchange;
    struct h1_reader *reader = &guest->reader;
    enum h1_progress progress;

    if (exchange->tunnel)
        reader->framing = H1_UNTIL_CLOSE;
    if (!exchange->request.ended && !guest->garbled) {
        progress = h1_read_body(reader, &guest->side, exchange, &exchange->request);
        if (progress == H1_WAITING)
            return;
        if (progress == H1_DONE)
            exchange_end_body(exchange, &exchange->request, &reader->head);
        else if (guest->side.eof && guest->side.in.size == 0)
            exchange_fail(exchange, 400, "the request was cut off");
        else
            exchange_refuse(exchange, reader->head.fault_status, reader->head.fault, NULL);
        guest->garbled = !exchange->request.ended;
    }
    /* Only a read shows that the guest has gone. */
    if (guest->side.in.size < H1_HEAD_READ)
        side_fill(&guest->side, H1_HEAD_READ);
}

static void write_head(struct guest *guest)
{
    struct exchange *exchange = guest->exchange;
    const struct head *head = &exchange->response.head;
    bool is_1_0 = guest->reader.is_1_0;
    const char *connection = is_1_0 ? "keep-alive" : NULL;

    /* A guest that is answered early may or may not send the rest of its request. */
    guest->last |= !exchange->request.ended || (is_1_0 && head->length < 0);
    if (guest->last)
        connection = exchange->tunnel ? "Upgrade" : "close";
    guest->writer =
        h1_write_response(&guest->side.out, head, exchange->bodiless, !is_1_0, connection);
    exchange->answering = true;
}

static void write_response(struct guest *guest)
{
    struct exchange *exchange = guest->exchange;
    struct head interim = {0};

    if (!exchange->answering && side_is_full(&guest->side))
        return;
    while (exchange_take_interim(exchange, &interim)) {
        if (!guest->reader.is_1_0)
            h1_write_response(&guest->side.out, &interim, true, false, NULL);
        head_fini(&interim);
    }
    if (!exchange->answering && exchange_has_response(exchange))
        write_head(guest);
    if (exchange->answering)
        h1_write_body(&guest->writer, &guest->side, exchange, &exchange->response);
}

/* Returns whether the exchange is over. */
static bool finish_exchange(struct guest *guest)
{
    struct exchange *exchange = guest->exchange;
    bool cut = exchange->cut && exchange->answering && !side_is_full(&guest->side);

    if (!cut && (!guest->writer.done || exchange->server))
        return false;
    /* Where an orderly close would mean that the body is whole, only a reset says otherwise. */
    if (cut && guest->writer.framing == H1_UNTIL_CLOSE && !exchange->tunnel)
        session_end(guest->side.session, SESSION_ABORTED);
    else
        guest->closing = cut || guest->last;
    exchange_free(take_ptr(guest->exchange));
    h1_reader_reset(&guest->reader, HTTP_REQUEST);
    return guest->side.session->state == SESSION_OPEN;
}

static void serve(struct guest *guest)
{
    do {
        if (!guest->exchange)
            start_exchange(guest);
        if (!guest->exchange)
            return;
        read_request(guest);
        write_response(guest);
    } while (finish_exchange(guest) && !guest->closing);
}

static void step(struct side *side)
{
    struct guest *guest = container_of(side, struct guest, side);

    side_flush(side);
    if (!guest->closing)
        serve(guest);
    side_flush(side);

    if (side->reset || side->deaf)
        session_end(side->session, SESSION_ABORTED);
    else if (guest->closing && side->out.size == 0)
        session_end(side->session, SESSION_CLOSED);
    else if (side->eof && !(guest->exchange && guest->exchange->tunnel))
        session_set_deadline(side->session, side->blocked ? 0 : HALF_CLOSED_TIMEOUT_S);
}

static void fini(struct side *side)
{
    struct guest *guest = container_of(side, struct guest, side);

    if (guest->exchange)
        exchange_free(guest->exchange);
    head_fini(&guest->reader.head);
}

struct side *guest_h1_new(struct session *session, struct conn *conn)
{
    static const struct side_ops ops = {step, fini};
    struct guest *guest = side_new(sizeof(*guest), &ops, session, conn);

    h1_reader_reset(&guest->reader, HTTP_REQUEST);
    return &guest->side;
}
