#include "http_rig.h"

#include "base/mem.h"
#include "base/text.h"
#include "gate/http/exchange.h"
#include "gate/keyring.h"

#define RULES_MAX 8
#define ROUNDS_MAX 1000000 /* a gate that is still busy after these is spinning */

struct upstream {
    struct list link;
    char *name;
    enum upstream_layer layer;
    upstream_fn *done;
    void *arg;
};

struct rig rig;
struct gate gate;

static struct list dials = LIST_INITIALIZER(dials);

static struct conn *conn_new(bool h2, bool is_server)
{
    struct conn *conn = mem_new(struct conn);

    conn->room = SIZE_MAX;
    conn->h2 = h2;
    if (rig.peers)
        peer_attach(conn, is_server);
    return conn;
}

static void conn_free(struct conn *conn)
{
    require(conn->closed);
    peer_detach(conn);
    buf_fini(&conn->to_gate);
    buf_fini(&conn->from_gate);
    free(conn->name);
    free(conn);
}

void conn_own(struct conn *conn, conn_ready_fn *on_ready, void *owner)
{
    conn->on_ready = on_ready;
    conn->owner = owner;
    conn_want(conn, false, false);
}

void conn_want(struct conn *conn, bool read, bool write)
{
    require(!conn->closed);
    conn->want_read = read;
    conn->want_write = write;
}

ssize_t conn_read(struct conn *conn, void *data, size_t size)
{
    require(!conn->closed && size > 0);
    size = MIN(MIN(size, conn->to_gate.size), rig.read_max ?: SIZE_MAX);
    if (size == 0) {
        errno = conn->broken ? ECONNRESET : EAGAIN;
        return conn->eof ? 0 : -1;
    }
    memcpy(data, conn->to_gate.data, size);
    buf_consume(&conn->to_gate, size);
    return (ssize_t)size;
}

ssize_t conn_write(struct conn *conn, const void *data, size_t size)
{
    require(!conn->closed && !conn->finished);
    if (conn->broken || conn->from_gate.size >= conn->room) {
        errno = conn->broken ? EPIPE : EAGAIN;
        return -1;
    }
    size = MIN(size, conn->room - conn->from_gate.size);
    buf_append(&conn->from_gate, data, size);
    return (ssize_t)size;
}

bool conn_is_h2(const struct conn *conn)
{
    return rig.tls && conn->h2;
}

void conn_finish(struct conn *conn)
{
    conn->finished = true;
}

void conn_close(struct conn *conn)
{
    if (conn) {
        conn_want(conn, false, false);
        conn->closed = true;
    }
}

void conn_abort(struct conn *conn)
{
    conn_close(conn);
    if (conn)
        conn->reset = true;
}

struct upstream *upstream_open(const struct upstream_target *target, upstream_fn *done, void *arg)
{
    struct upstream *dial = mem_new(struct upstream);

    require(rig.tls == (target->layer != UPSTREAM_PLAIN));
    *dial = (struct upstream){.name = mem_strdup(target->name), target->layer, done, arg};
    list_append(&dials, &dial->link);
    rig.dials++;
    return dial;
}

void upstream_cancel(struct upstream *upstream)
{
    list_remove(&upstream->link);
    free(upstream->name);
    free(upstream);
}

static void complete(struct upstream *dial)
{
    struct conn *conn = NULL;

    if (!rig.fails) {
        require(rig.server_count < RIG_SERVERS_MAX);
        conn = conn_new(rig.server_h2 && dial->layer != UPSTREAM_HTTP1, true);
        conn->name = take_ptr(dial->name);
        rig.servers[rig.server_count++] = conn;
    }
    dial->done(dial->arg, conn, conn ? NULL : &(struct error){rig.fails, 0, "the dial failed"});
    upstream_cancel(dial);
}

bool flow_has_name(const struct flow *flow, const char *name)
{
    return text_equal(name, flow->names.items[0]) || text_equal(name, flow->names.items[1]);
}

void flow_end(struct flow *flow)
{
    require(!rig.ended);
    rig.ended = true;
}

bool gate_tell(const struct rpc_method *method, const void *params)
{
    require(method == &rpc_method_egress_used && keyring.count > 0);
    return true;
}

void gate_report_denial(struct inner_egress_denied_params denial)
{
    require(text_equal(denial.layer, rig.layer ?: "http") && denial.reason);
    rig.denials++;
    buf_fini(&rig.denial);
    buf_printf(&rig.denial, "%s|%s|%s|%s", denial.name ?: "", denial.request ?: "",
               denial.rule ?: "", denial.reason);
}

static struct hutch_strings split(char *text, const char *items[RULES_MAX])
{
    size_t count = 0;

    while (text && *text && count < RULES_MAX)
        items[count++] = strsep(&text, "|");
    return (struct hutch_strings){items, count};
}

static void set_rules(const char *allow, const char *deny)
{
    auto_free char *allowed = mem_strdup(allow), *denied = mem_strdup(deny);
    const char *items[2][RULES_MAX];

    if (gate.policy)
        policy_free(gate.policy);
    gate.policy = policy_parse(split(allowed, items[0]), split(denied, items[1]), &failure);
    assert_ok(gate.policy ? 0 : -1);
}

void rig_connect(void)
{
    static const char *const names[] = {"a.test", "b.test"};

    gate.loop = ev_loop_new(EVBACKEND_POLL);
    set_rules(rig.allow ?: "a.test", rig.deny);
    rig.flow = (struct flow){0xc0000201, rig.tls ? 443 : 80, {names, ARRAY_SIZE(names)}};
    rig.guest = conn_new(rig.guest_h2, false);
}

void rig_open(void)
{
    rig_connect();
    inspect_start(&rig.flow, rig.guest, rig.tls ? "a.test" : NULL);
}

int rig_teardown(void **state)
{
    if (!rig.guest)
        return 0;
    if (!rig.ended)
        rig_review("", NULL);
    require(rig.ended && list_empty(&dials));
    conn_free(rig.guest);
    for (size_t i = 0; i < rig.server_count; i++)
        conn_free(rig.servers[i]);
    buf_fini(&rig.denial);
    policy_free(take_ptr(gate.policy));
    ev_loop_destroy(gate.loop);
    rig = (struct rig){0};
    return 0;
}

static bool run(struct conn *conn)
{
    bool busy = conn->calls && peer_run(conn);
    bool readable = conn->to_gate.size > 0 || conn->eof || conn->broken;
    bool writable = conn->from_gate.size < conn->room || conn->broken;

    if (!(conn->want_read && readable) && !(conn->want_write && writable))
        return busy;
    conn->on_ready(conn->owner);
    return true;
}

void rig_settle(void)
{
    for (size_t round = 0; round < ROUNDS_MAX; round++) {
        bool busy = run(rig.guest) || !list_empty(&dials);

        for (size_t i = 0; i < rig.server_count; i++)
            busy |= run(rig.servers[i]);
        list_each (dial, &dials, struct upstream, link)
            complete(dial);
        if (!busy && ev_pending_count(gate.loop) == 0)
            return;
        ev_invoke_pending(gate.loop);
    }
    fail_with("the gate never comes to rest", __FILE__, __LINE__);
}

void rig_review(const char *allow, const char *deny)
{
    set_rules(allow, deny);
    rig.flow.on_review(&rig.flow);
}

bool rig_expire(void)
{
    struct session *session = rig.flow.owner;

    if (!ev_is_active(&session->deadline))
        return false;
    ev_invoke(gate.loop, &session->deadline, EV_TIMER);
    rig_settle();
    return true;
}

void rig_idle(double seconds)
{
    struct session *session = rig.flow.owner;

    list_each (side, &session->sides, struct side, link) {
        if (ev_is_active(&side->idle) && side->idle.repeat <= seconds)
            ev_feed_event(gate.loop, &side->idle, EV_TIMER);
    }
    rig_settle();
}

size_t rig_held(void)
{
    struct session *session = rig.flow.owner;
    size_t held = 0;

    require(!rig.ended);
    list_each (side, &session->sides, struct side, link)
        held += side->in.size + side->out.size;
    list_each (exchange, &session->exchanges, struct exchange, link)
        held += exchange->request.body.size + exchange->response.body.size + exchange->replay.size;
    return held;
}

void rig_send(struct conn *conn, const char *text)
{
    require(conn);
    buf_append(&conn->to_gate, text, strlen(text));
    rig_settle();
}

void rig_hang_up(struct conn *conn)
{
    require(conn);
    conn->eof = true;
    rig_settle();
}
