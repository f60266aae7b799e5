#include "resolver/answer.h"

#include <arpa/nameser.h>
#include <stdio.h>
#include <string.h>

#define CHAIN_MAX 16
#define RECORDS_MAX 128

static int malformed(struct error *err)
{
    return error_set(err, HUTCH_ERR_PROTOCOL, "the resolver's reply is malformed");
}

static void add_address(struct answer *answer, const ns_rr *record, bool ipv6)
{
    if (answer->count == ANSWER_ADDRESSES_MAX ||
        record->rdlength != (ipv6 ? NS_IN6ADDRSZ : NS_INADDRSZ))
        return;
    if (ipv6)
        memcpy(&answer->addresses[answer->count], record->rdata, NS_IN6ADDRSZ);
    else
        answer->addresses[answer->count] = address_from_ipv4((uint32_t)ns_get32(record->rdata));
    answer->count++;
}

/* Reads the records of one name. Returns 1 if it is an alias, and `name` is now what for. */
static int read_link(struct answer *answer, ns_msg *reply, char name[NS_MAXDNAME], bool ipv6,
                     struct error *err)
{
    for (int i = 0; i < MIN(ns_msg_count(*reply, ns_s_an), RECORDS_MAX); i++) {
        ns_rr record;

        if (ns_parserr(reply, ns_s_an, i, &record) < 0)
            return malformed(err);
        if (record.rr_class != ns_c_in || strcasecmp(record.name, name) != 0 ||
            (record.type != ns_t_cname && record.type != (ipv6 ? ns_t_aaaa : ns_t_a)))
            continue;
        answer->ttl_s = MIN(answer->ttl_s, record.ttl);
        if (record.type != ns_t_cname) {
            add_address(answer, &record, ipv6);
            continue;
        }
        answer->count = 0;
        if (ns_name_uncompress(ns_msg_base(*reply), ns_msg_end(*reply), record.rdata, name,
                               NS_MAXDNAME) != record.rdlength)
            return malformed(err);
        return 1;
    }
    return 0;
}

int answer_read(struct answer *answer, const char *name, bool ipv6, const uint8_t *message,
                size_t size, struct error *err)
{
    char link[NS_MAXDNAME];
    ns_msg reply;

    *answer = (struct answer){.ttl_s = UINT32_MAX};
    snprintf(link, sizeof link, "%s", name);
    if (ns_initparse(message, (int)size, &reply) < 0)
        return malformed(err);
    for (unsigned length = 0; length < CHAIN_MAX; length++) {
        int aliased = read_link(answer, &reply, link, ipv6, err);

        if (answer->count == 0 && aliased == 0)
            answer->ttl_s = 0;
        if (aliased <= 0)
            return aliased;
    }
    return error_set(err, HUTCH_ERR_PROTOCOL, "its CNAME chain is over %d names long", CHAIN_MAX);
}
