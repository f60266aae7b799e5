/* Reading an upstream server's reply, which may be anything. */
#pragma once

#include "policy/address.h"

#define ANSWER_ADDRESSES_MAX 16

struct answer {
    struct address addresses[ANSWER_ADDRESSES_MAX];
    size_t count;
    uint32_t ttl_s;
};

/*
 * Follows the CNAME chain from `name`, and collects the addresses at its end. A record that is not
 * on that chain counts for nothing.
 */
int answer_read(struct answer *answer, const char *name, bool ipv6, const uint8_t *message,
                size_t size, struct error *err);
