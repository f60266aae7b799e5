/* The guest's DNS queries, and our answers to them. Nothing here does I/O. */
#pragma once

#include "base/buf.h"

#include <arpa/nameser.h>
#include <hutch/types.h>

#define DNS_UDP_MAX 1232 /* with EDNS; it fits any path */

struct dns_query {
    /* Why it is not a query that we take, or NULL; and the code to say so with, or -1 for none. */
    const char *fault;
    int fault_rcode;

    uint16_t id, opcode;
    bool wants_recursion, has_question, has_edns;
    uint16_t type, class;
    uint16_t udp_max;
    char name[NS_MAXDNAME]; /* as it was sent, with odd bytes escaped */
};

struct dns_answer {
    int rcode;
    struct hutch_bytes addresses; /* four bytes each */
    uint32_t ttl_s;
};

void dns_parse(struct dns_query *query, const uint8_t *data, size_t size);

/* Appends a reply of at most `limit` bytes, which is 512 or more. One cut short says so. */
void dns_compose(struct buf *out, const struct dns_query *query, struct dns_answer answer,
                 size_t limit);
