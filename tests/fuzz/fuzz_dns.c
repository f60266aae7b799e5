/*
 *     'q' COUNT QUERY         the gate reads a query and answers it, and the resolver reads that
 *     'a' or '6' REPLY        the resolver reads an upstream's reply about a.test
 *     't' READ_MAX PARTS      the gate serves queries over TCP, whole and in pieces
 */
#include "../unit/http_rig.h"
#include "fuzz.h"

#include "gate/datagram.h"
#include "gate/dns.h"
#include "gate/dns_message.h"
#include "resolver/answer.h"

#define TTL_S 30

static uint8_t addresses[256 * NS_INADDRSZ];

static void check_reply(const struct dns_query *query, const struct buf *reply, size_t count)
{
    struct answer answer;
    ns_msg message;
    ns_rr question;
    size_t given;

    require(reply->size <= query->udp_max && query->udp_max <= DNS_UDP_MAX);
    require(ns_initparse(reply->data, (int)reply->size, &message) == 0);
    require(ns_msg_id(message) == query->id && ns_msg_getflag(message, ns_f_qr));
    require(ns_msg_count(message, ns_s_ar) == query->has_edns);
    given = ns_msg_count(message, ns_s_an);
    require(given <= count && (given < count) == ns_msg_getflag(message, ns_f_tc));
    if (query->fault)
        return;
    require(ns_parserr(&message, ns_s_qd, 0, &question) == 0);
    require(text_equal(ns_rr_name(question), query->name) && question.type == query->type);
    if (text_equal(query->name, ".")) /* The resolver is asked only about hosts. */
        return;

    assert_ok(answer_read(&answer, query->name, false, reply->data, reply->size, &failure));
    require(answer.count == MIN(given, ANSWER_ADDRESSES_MAX) &&
            answer.ttl_s == (given ? TTL_S : 0));
    for (size_t i = 0; i < answer.count; i++)
        require(address_to_ipv4(&answer.addresses[i]) == ns_get32(addresses + i * NS_INADDRSZ));
}

static bool read_query(struct input input)
{
    size_t count = input_byte(&input);
    auto_free uint8_t *data = input_copy(input);
    auto_buf struct buf reply = {0};
    struct dns_query query;

    dns_parse(&query, data, input.size);
    /* Answering a response could start a loop. */
    if (input.size < NS_HFIXEDSZ || data[2] & 0x80)
        require(query.fault && query.fault_rcode < 0);
    if (query.fault && query.fault_rcode < 0)
        return false;
    count = query.fault ? 0 : count;
    for (size_t i = 0; i < count * NS_INADDRSZ; i++)
        addresses[i] = (uint8_t)(i * 7);
    dns_compose(&reply, &query,
                (struct dns_answer){query.fault_rcode, {addresses, count * NS_INADDRSZ}, TTL_S},
                query.udp_max);
    check_reply(&query, &reply, count);
    return !query.fault;
}

static bool read_reply(struct input input, bool ipv6)
{
    auto_free uint8_t *data = input_copy(input);
    size_t size = ipv6 ? NS_IN6ADDRSZ : NS_INADDRSZ;
    struct answer answer;

    if (answer_read(&answer, "a.test", ipv6, data, input.size, &failure) < 0)
        return false;
    require(answer.count <= ANSWER_ADDRESSES_MAX && (answer.count > 0 || answer.ttl_s == 0));
    for (size_t i = 0; i < answer.count; i++)
        require(memmem(data, input.size, answer.addresses[i].bytes + NS_IN6ADDRSZ - size, size));
    /* A chain has to start at the name that was asked about. */
    require(answer.count == 0 || memmem(data, input.size, "\1a", 2) ||
            memmem(data, input.size, "\1A", 2));
    return answer.count > 0;
}

void datagram_send(struct datagram_path path, const void *data, size_t size)
{
    fail_with("a query over TCP is answered over TCP", __FILE__, __LINE__);
}

static void on_resolve(struct rpc_call *call, const void *arg)
{
    const char *name = ((const struct inner_egress_resolve_params *)arg)->name;
    const char *dot = strrchr(name, '.');

    require(text_equal(dot, ".test") && !text_equal(name, "b.test"));
    require(!name[strspn(name, "abcdefghijklmnopqrstuvwxyz0123456789-_.")]);
    if (name[0] == 'a')
        rpc_reply(call, &(struct inner_egress_resolve_result){{"\xc0\0\2\1", 4}, TTL_S});
    else
        rpc_refuse(call, name[0] == 'n' ? HUTCH_ERR_NOT_FOUND : HUTCH_ERR_TIMEOUT, "no");
}

static void on_output(struct rpc_peer *peer)
{
}

static void pass(struct rpc_peer *from, struct rpc_peer *to)
{
    buf_append(&to->in, from->out.data, from->out.size);
    buf_fini(&from->out);
    assert_ok(rpc_peer_dispatch(to, &failure));
}

/* A part that starts with '=' is raw. Any other gets its length in place of its first byte. */
static void serve_stream(struct input input, size_t read_max, struct buf *replies)
{
    static const struct rpc_route route = {.method = &rpc_method_egress_resolve,
                                           .serve = on_resolve};
    struct rpc_peer daemon;

    rpc_peer_init(&daemon, &(struct rpc_service){&route, 1}, on_output);
    rpc_peer_init(&gate.daemon.peer, NULL, on_output);
    rig = (struct rig){.allow = "*.test", .deny = "b.test", .read_max = read_max, .layer = "dns"};
    rig_connect();
    dns_serve_stream(&rig.flow, rig.guest);
    while (input.size > 0) {
        struct input part = input_part(&input);

        if (input_byte(&part) != '=')
            buf_append(&rig.guest->to_gate, (uint8_t[]){part.size >> 8, part.size & 0xff}, 2);
        buf_append(&rig.guest->to_gate, part.data, part.size);
    }
    for (rig_hang_up(rig.guest); !rig.ended; rig_settle()) {
        require(gate.daemon.peer.requests.count == 1);
        pass(&gate.daemon.peer, &daemon);
        pass(&daemon, &gate.daemon.peer);
    }
    buf_append(replies, rig.guest->from_gate.data, rig.guest->from_gate.size);
    rpc_peer_close(&daemon, &failure);
    rpc_peer_close(&gate.daemon.peer, &failure);
    rig_teardown(NULL);
}

static bool read_stream(struct input input)
{
    size_t read_max = input_byte(&input);
    auto_buf struct buf whole = {0}, cut = {0};

    serve_stream(input, 0, &whole);
    serve_stream(input, read_max, &cut);
    require_same(&whole, &cut);
    for (struct input rest = input_of(&whole); rest.size > 0;) {
        struct input reply = input_take(&rest, ns_get16(input_take(&rest, NS_INT16SZ).data));

        require(ns_initparse(reply.data, (int)reply.size, &(ns_msg){0}) == 0);
    }
    return whole.size > 0;
}

bool fuzz_dns(struct input input)
{
    uint8_t mode = input_byte(&input);

    if (mode == 'a' || mode == '6')
        return read_reply(input, mode == '6');
    return mode == 't' ? read_stream(input) : read_query(input);
}
