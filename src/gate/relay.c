/*
 * A side is read only while the other can take a whole write, so one pipe serves every flow.
 *
 * Under a `tls://` rule the server must see no ClientHello that the gate has not. A server that
 * answers the first with a HelloRetryRequest may go by the name in the second. So nothing after the
 * first is passed on until the server has answered, and if it asks for another, that is read too.
 */
#include "gate/relay.h"

#include "base/mem.h"
#include "gate/conn_setup.h"

#define HANDSHAKE_TIMEOUT_S 120

/* A guest that has closed says no more about it, so a server that never does would keep the flow.
 */
#define HALF_CLOSED_IDLE_S 600

struct side {
    struct relay *relay;
    struct conn *conn;
    bool ended;  /* nothing more will be read from it */
    bool broken; /* nothing more can be written to it */
};

struct relay {
    struct flow *flow;
    struct side guest, server;
    struct opening opening;
    const char *name;
    ev_timer deadline;

    enum { UNGUARDED, AWAITS_ANSWER, AWAITS_HELLO } guard;
    size_t cleared; /* how much the guest may send in spite of the guard */
    uint8_t answer[HELLO_ANSWER_SIZE];
    size_t answer_size;
};

static void relay_end(struct relay *relay, void (*end_conn)(struct conn *conn))
{
    ev_timer_stop(gate.loop, &relay->deadline);
    end_conn(relay->guest.conn);
    end_conn(relay->server.conn);
    flow_end(relay->flow);
    free(relay);
}

static void set_deadline(struct relay *relay, double after_s)
{
    relay->deadline.repeat = after_s;
    ev_timer_again(gate.loop, &relay->deadline);
}

static void lift_guard(struct relay *relay)
{
    relay->guard = UNGUARDED;
    set_deadline(relay, 0);
}

static void note_answer(struct relay *relay, const uint8_t *data, size_t size)
{
    size = MIN(size, HELLO_ANSWER_SIZE - relay->answer_size);
    memcpy(relay->answer + relay->answer_size, data, size);
    relay->answer_size += size;
    if (relay->answer_size < HELLO_ANSWER_SIZE)
        return;
    if (hello_is_retry(relay->answer))
        relay->guard = AWAITS_HELLO;
    else
        lift_guard(relay);
}

/* Clears what it can of what the guest has sent since. It fails if the flow must end. */
static int vet_second_hello(struct relay *relay)
{
    const struct buf *seen = conn_peeked(relay->guest.conn);
    ssize_t got = seen->size < HELLO_MAX ? conn_peek(relay->guest.conn, HELLO_MAX) : 1;
    bool open = got > 0 || (got < 0 && errno == EAGAIN);
    enum hello_status status = HELLO_PARTIAL;
    struct hello hello;

    if (seen->size >= HELLO_RECORD_HEADER) {
        relay->cleared = hello_interlude_size(seen->data);
        if (relay->cleared > 0)
            return 0;
        status = hello_parse(seen->data, seen->size, &hello);
    }
    if (status == HELLO_PARTIAL)
        return open ? 0 : -1;
    if (strcmp(hello.name, relay->name) == 0) {
        lift_guard(relay);
        return 0;
    }
    gate_report_denial((struct inner_egress_denied_params){
        "tls", "the second ClientHello does not name the host of the first", .name = hello.given,
        .address = relay->flow->address, .port = relay->flow->port});
    return -1;
}

static struct side *opposite(struct side *side)
{
    return side == &side->relay->guest ? &side->relay->server : &side->relay->guest;
}

static bool is_guarded(const struct side *side)
{
    return side == &side->relay->guest && side->relay->guard != UNGUARDED;
}

static bool is_open(struct side *from)
{
    const struct relay *relay = from->relay;
    bool held = is_guarded(from) && relay->guard == AWAITS_ANSWER && relay->cleared == 0;

    return !from->ended && !opposite(from)->broken && !held;
}

/* The result is the read's. */
static ssize_t copy(struct side *from, struct side *to)
{
    static uint8_t block[CONN_WRITE_MAX];
    struct relay *relay = from->relay;
    size_t limit = is_guarded(from) ? MIN(relay->cleared, sizeof block) : sizeof block;
    ssize_t size = conn_read(from->conn, block, limit);

    if (size <= 0)
        return size;
    if (is_guarded(from))
        relay->cleared -= (size_t)size;
    else if (relay->guard == AWAITS_ANSWER)
        note_answer(relay, block, (size_t)size);
    to->broken = conn_write(to->conn, block, (size_t)size) < 0;
    return size;
}

/* Moves one read's worth. It fails if the flow must be reset. */
static int pump(struct side *from)
{
    struct relay *relay = from->relay;
    struct side *to = opposite(from);
    ssize_t size = 0;

    if (!is_open(from) || !conn_has_room(to->conn))
        return 0;
    if (is_guarded(from) && relay->cleared == 0 && vet_second_hello(relay) < 0)
        return -1;
    if (is_guarded(from) && relay->cleared == 0)
        return 0;

    if (relay->guard == UNGUARDED && conn_can_splice(from->conn, to->conn))
        size = conn_splice(from->conn, to->conn);
    /* A splice stops for good at urgent data, which a read steps over. */
    if (size == 0 || (size < 0 && errno == EAGAIN))
        size = copy(from, to);
    if (size < 0)
        return errno == EAGAIN ? 0 : -1;
    from->ended = size == 0;
    if (from->ended)
        conn_finish(to->conn);
    if (from->ended || to->ended)
        set_deadline(relay, HALF_CLOSED_IDLE_S);
    return 0;
}

static void watch(struct side *side)
{
    struct side *other = opposite(side);

    conn_want(side->conn, is_open(side) && conn_has_room(other->conn),
              is_open(other) && !conn_has_room(side->conn));
}

/* A side that cannot be written to is still read to its end: its last words may say why. */
static void on_ready(void *owner)
{
    struct side *side = owner;
    struct relay *relay = side->relay;

    if (pump(side) < 0 || (relay->guest.broken && relay->server.broken) ||
        (side->ended && side->broken) || (opposite(side)->ended && opposite(side)->broken)) {
        relay_end(relay, conn_abort);
    } else if (relay->server.ended && (relay->guest.ended || relay->guard != UNGUARDED)) {
        relay_end(relay, conn_close);
    } else {
        watch(&relay->guest);
        watch(&relay->server);
    }
}

static void on_deadline(struct ev_loop *loop, ev_timer *timer, int events)
{
    relay_end(container_of(timer, struct relay, deadline), conn_abort);
}

static void on_review(struct flow *flow)
{
    struct relay *relay = flow->owner;

    if (!route_may_relay(flow, &relay->opening, relay->name))
        relay_end(relay, conn_abort);
}

void relay_start(struct flow *flow, struct conn *guest, struct conn *server,
                 const struct opening *opening, struct route route)
{
    struct relay *relay = mem_new(struct relay);

    *relay = (struct relay){flow, {relay, guest}, {relay, server}, *opening, route.name};
    flow->owner = relay;
    flow->on_review = on_review;
    ev_init(&relay->deadline, on_deadline);
    if (route.kind == ROUTE_TLS) {
        relay->guard = AWAITS_ANSWER;
        relay->cleared = opening->hello.size;
        set_deadline(relay, HANDSHAKE_TIMEOUT_S);
    }
    conn_own(guest, on_ready, &relay->guest);
    conn_own(server, on_ready, &relay->server);
    watch(&relay->guest);
    watch(&relay->server);
}
