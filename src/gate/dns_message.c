#include "gate/dns_message.h"

#include <stdio.h>
#include <string.h>

#define FLAG_RESPONSE 0x8000
#define FLAG_TRUNCATED 0x0200
#define FLAG_WANTS_RECURSION 0x0100
#define FLAG_HAS_RECURSION 0x0080
#define OPCODE_SHIFT 11

#define QUESTION_POINTER (NS_CMPRSFLGS << 8 | NS_HFIXEDSZ)
#define ADDRESS_RECORD_SIZE (NS_INT16SZ + NS_RRFIXEDSZ + NS_INADDRSZ)
#define EDNS_RECORD_SIZE (1 + NS_RRFIXEDSZ)

static void refuse(struct dns_query *query, int rcode, const char *fault)
{
    query->fault = fault;
    query->fault_rcode = rcode;
}

static void parse_edns(struct dns_query *query, ns_msg *message)
{
    ns_rr record;

    for (int i = 0; i < ns_msg_count(*message, ns_s_ar) && !query->fault; i++) {
        if (ns_parserr(message, ns_s_ar, i, &record) < 0 ||
            (ns_rr_type(record) == ns_t_opt && query->has_edns)) {
            refuse(query, ns_r_formerr, "the query is malformed");
        } else if (ns_rr_type(record) == ns_t_opt) {
            query->has_edns = true;
            query->udp_max = MIN(MAX(ns_rr_class(record), NS_PACKETSZ), DNS_UDP_MAX);
            if (ns_rr_ttl(record) >> 16 & 0xff)
                refuse(query, ns_r_badvers, "the query has an unknown version of EDNS");
        }
    }
}

static void parse_body(struct dns_query *query, const uint8_t *data, size_t size)
{
    ns_msg message;
    ns_rr question;

    if (ns_initparse(data, (int)size, &message) < 0 || ns_msg_count(message, ns_s_qd) != 1 ||
        ns_parserr(&message, ns_s_qd, 0, &question) < 0) {
        refuse(query, ns_r_formerr, "the query is malformed");
        return;
    }
    query->has_question = true;
    query->type = ns_rr_type(question);
    query->class = ns_rr_class(question);
    snprintf(query->name, sizeof query->name, "%s", ns_rr_name(question));

    parse_edns(query, &message);
    if (!query->fault && query->class != ns_c_in)
        refuse(query, ns_r_refused, "the query's class is not IN");
}

void dns_parse(struct dns_query *query, const uint8_t *data, size_t size)
{
    unsigned flags;

    *query = (struct dns_query){.udp_max = NS_PACKETSZ};
    if (size < NS_HFIXEDSZ) {
        refuse(query, -1, "the query is malformed");
        return;
    }
    flags = ns_get16(data + NS_INT16SZ);
    query->id = (uint16_t)ns_get16(data);
    query->opcode = flags >> OPCODE_SHIFT & 0xf;
    query->wants_recursion = flags & FLAG_WANTS_RECURSION;

    parse_body(query, data, size);
    if (flags & FLAG_RESPONSE)
        refuse(query, -1, "it is a response, not a query");
    else if (query->opcode != ns_o_query)
        refuse(query, ns_r_notimpl, "it is not a standard query");
}

static void put16(struct buf *out, size_t number)
{
    buf_append(out, (uint8_t[]){(uint8_t)(number >> 8), (uint8_t)number}, 2);
}

static void put_record(struct buf *out, unsigned type, unsigned class, uint32_t ttl,
                       const void *data, size_t size)
{
    put16(out, type);
    put16(out, class);
    put16(out, ttl >> 16);
    put16(out, ttl);
    put16(out, size);
    buf_append(out, data, size);
}

static void put_question(struct buf *out, const struct dns_query *query)
{
    uint8_t *name = buf_reserve(out, NS_MAXCDNAME);
    int size = ns_name_compress(query->name, name, NS_MAXCDNAME, NULL, NULL);

    if (size < 0)
        return;
    out->size += (size_t)size;
    put16(out, query->type);
    put16(out, query->class);
}

void dns_compose(struct buf *out, const struct dns_query *query, struct dns_answer answer,
                 size_t limit)
{
    auto_buf struct buf question = {0};
    size_t count = answer.addresses.size / NS_INADDRSZ, room;

    if (query->has_question)
        put_question(&question, query);
    room = (limit - NS_HFIXEDSZ - question.size - (query->has_edns ? EDNS_RECORD_SIZE : 0)) /
           ADDRESS_RECORD_SIZE;

    put16(out, query->id);
    put16(out, FLAG_RESPONSE | query->opcode << OPCODE_SHIFT | (count > room ? FLAG_TRUNCATED : 0) |
                   (query->wants_recursion ? FLAG_WANTS_RECURSION : 0) | FLAG_HAS_RECURSION |
                   (answer.rcode & 0xf));
    count = MIN(count, room);
    put16(out, question.size > 0);
    put16(out, count);
    put16(out, 0);
    put16(out, query->has_edns);
    buf_append(out, question.data, question.size);

    for (size_t i = 0; i < count; i++) {
        put16(out, QUESTION_POINTER);
        put_record(out, ns_t_a, ns_c_in, answer.ttl_s,
                   (const uint8_t *)answer.addresses.data + i * NS_INADDRSZ, NS_INADDRSZ);
    }
    if (query->has_edns) {
        buf_append(out, "", 1);
        put_record(out, ns_t_opt, DNS_UDP_MAX, (uint32_t)answer.rcode >> 4 << 24, NULL, 0);
    }
}
