#include "gate/dns.h"

#include "base/guest.h"
#include "base/mem.h"
#include "gate/datagram.h"
#include "gate/dns_message.h"

#define LOOKUPS_MAX 256 /* that the daemon has not answered */
#define STREAM_QUERY_MAX (4 * KiB)
#define STREAM_IDLE_S 60

/* Over TCP, one query is read only when the one before it has been answered. */
struct stream {
    struct flow *flow;
    struct conn *conn;
    struct buf in;
    struct lookup *lookup;
    ev_timer idle;
};

struct lookup {
    struct dns_query query;
    struct stream *stream;
    uint16_t guest_port; /* with no stream; or 0, if there is nobody to answer */
};

static size_t lookups;

static void answer_stream(struct stream *stream, const struct dns_query *query,
                          struct dns_answer answer)
{
    auto_buf struct buf out = {0};

    buf_append(&out, "\0", NS_INT16SZ);
    dns_compose(&out, query, answer, NS_MAXMSG - NS_INT16SZ);
    ns_put16((unsigned)out.size - NS_INT16SZ, out.data);
    /* There was room when the query was read, and the next read hears of a failure. */
    conn_write(stream->conn, out.data, out.size);
}

static void answer_datagram(uint16_t guest_port, const struct dns_query *query,
                            struct dns_answer answer)
{
    auto_buf struct buf out = {0};

    dns_compose(&out, query, answer, query->udp_max);
    datagram_send((struct datagram_path){GUEST_GATEWAY, DNS_PORT, guest_port}, out.data, out.size);
}

/* A negative code sends nothing. */
static void finish(struct lookup *lookup, struct dns_answer answer)
{
    struct stream *stream = lookup->stream;

    if (answer.rcode >= 0 && stream)
        answer_stream(stream, &lookup->query, answer);
    else if (answer.rcode >= 0 && lookup->guest_port)
        answer_datagram(lookup->guest_port, &lookup->query, answer);
    if (stream) {
        stream->lookup = NULL;
        conn_want(stream->conn, false, true);
    }
    free(lookup);
}

static void refuse(struct lookup *lookup, int rcode, const char *reason, const char *rule)
{
    const struct dns_query *query = &lookup->query;

    gate_report_denial((struct inner_egress_denied_params){
        "dns", reason, rule, query->has_question ? query->name : NULL});
    finish(lookup, (struct dns_answer){rcode});
}

static void on_resolved(void *arg, const struct error *err, const void *result)
{
    const struct inner_egress_resolve_result *found = result;

    lookups--;
    if (!err)
        finish(arg, (struct dns_answer){ns_r_noerror, found->addresses, found->ttl_s});
    else if (err->code == HUTCH_ERR_PERMISSION_DENIED || err->code == HUTCH_ERR_NOT_FOUND)
        finish(arg, (struct dns_answer){ns_r_nxdomain});
    else
        finish(arg, (struct dns_answer){ns_r_servfail});
}

static void resolve(struct lookup *lookup, const char *name)
{
    struct inner_egress_resolve_params params = {name};
    struct error err;

    if (lookups < LOOKUPS_MAX && rpc_request(&gate.daemon.peer, &rpc_method_egress_resolve, &params,
                                             on_resolved, lookup, NULL, &err) == 0)
        lookups++;
    else
        refuse(lookup, ns_r_servfail, "too many lookups are under way", NULL);
}

static void serve(struct lookup *lookup, const uint8_t *data, size_t size)
{
    struct dns_query *query = &lookup->query;
    char name[NAME_SIZE];
    struct verdict verdict;

    dns_parse(query, data, size);
    if (query->fault) {
        refuse(lookup, query->fault_rcode, query->fault, NULL);
        return;
    }
    if (!name_normalize(query->name, strlen(query->name), name)) {
        refuse(lookup, ns_r_nxdomain, "it is not a host name", NULL);
        return;
    }
    verdict = policy_lookup(gate.policy, name);
    if (!verdict_allows(verdict))
        refuse(lookup, ns_r_nxdomain, verdict.reason, verdict_rule(verdict));
    else if (query->type == ns_t_a)
        resolve(lookup, name);
    else /* Other types carry free text, ECH keys, or addresses that the guest cannot use. */
        finish(lookup, (struct dns_answer){ns_r_noerror});
}

void dns_serve_datagram(uint16_t guest_port, const uint8_t *data, size_t size)
{
    struct lookup *lookup = mem_new(struct lookup);

    lookup->guest_port = guest_port;
    serve(lookup, data, size);
}

static void stream_end(struct stream *stream, void (*end_conn)(struct conn *conn))
{
    if (stream->lookup)
        stream->lookup->stream = NULL;
    ev_timer_stop(gate.loop, &stream->idle);
    end_conn(stream->conn);
    flow_end(stream->flow);
    buf_fini(&stream->in);
    free(stream);
}

/* Of the length, or else of the query after it. */
static size_t missing(const struct buf *in)
{
    return NS_INT16SZ + (in->size < NS_INT16SZ ? 0 : ns_get16(in->data)) - in->size;
}

static void on_stream_ready(void *owner)
{
    struct stream *stream = owner;
    struct buf *in = &stream->in;
    size_t wanted = missing(in);
    ssize_t got = conn_read(stream->conn, buf_reserve(in, wanted), wanted);

    if (got == 0 || (got < 0 && errno != EAGAIN)) {
        stream_end(stream, conn_close);
        return;
    }
    in->size += (size_t)MAX(got, 0);
    if (missing(in) > STREAM_QUERY_MAX) {
        gate_report_denial((struct inner_egress_denied_params){"dns", "the query is too long"});
        stream_end(stream, conn_abort);
        return;
    }
    conn_want(stream->conn, missing(in) > 0, false);
    if (missing(in) > 0)
        return;

    ev_timer_again(gate.loop, &stream->idle);
    stream->lookup = mem_new(struct lookup);
    stream->lookup->stream = stream;
    serve(stream->lookup, in->data + NS_INT16SZ, in->size - NS_INT16SZ);
    buf_fini(in);
}

static void on_stream_idle(struct ev_loop *loop, ev_timer *timer, int events)
{
    stream_end(container_of(timer, struct stream, idle), conn_close);
}

void dns_serve_stream(struct flow *flow, struct conn *guest)
{
    struct stream *stream = mem_new(struct stream);

    *stream = (struct stream){.flow = flow, .conn = guest};
    ev_timer_init(&stream->idle, on_stream_idle, STREAM_IDLE_S, STREAM_IDLE_S);
    ev_timer_start(gate.loop, &stream->idle);
    conn_own(guest, on_stream_ready, stream);
    conn_want(guest, true, false);
}
