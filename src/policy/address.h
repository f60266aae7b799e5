/* IP addresses and ranges, and those that no rule can open. */
#pragma once

#include "base/error.h"

#include <stdbool.h>
#include <stdint.h>

#define ADDRESS_TEXT_SIZE 46
#define RANGE_TEXT_SIZE (ADDRESS_TEXT_SIZE + 4)

/* In network order. An IPv4 address is held as ::ffff:a.b.c.d. */
struct address {
    uint8_t bytes[16];
};

struct range {
    struct address base;
    unsigned bits; /* of 128, for IPv4 too */
};

struct ranges {
    const struct range *items;
    size_t count;
};

/* As a number, an IPv4 address is in the host's order: 192.0.2.1 is 0xc0000201. */
struct address address_from_ipv4(uint32_t number);
bool address_is_ipv4(const struct address *address);
uint32_t address_to_ipv4(const struct address *address);

bool address_equal(const struct address *a, const struct address *b);

/* Dotted decimal, or IPv6 without brackets. */
bool address_parse(const char *text, struct address *address);

/* The text lives to the end of the enclosing block. */
#define address_text(address) address_format(address, (char[ADDRESS_TEXT_SIZE]){0})
const char *address_format(const struct address *address, char text[ADDRESS_TEXT_SIZE]);

/* The IPv4 address inside a NAT64 or 6to4 one. Any other is returned as it is. */
struct address address_unwrap(const struct address *address);

/* "ADDRESS" or "ADDRESS/BITS". */
int range_parse(const char *text, struct range *range, struct error *err);

/* A range covers its own family only: ::/0 has no IPv4 address. */
bool range_covers(const struct range *range, const struct address *address);
bool range_contains(const struct range *outer, const struct range *inner);

/* As range_parse() reads it. The text lives to the end of the enclosing block. */
#define range_text(range) range_format(range, (char[RANGE_TEXT_SIZE]){0})
const char *range_format(const struct range *range, char text[RANGE_TEXT_SIZE]);

/* What is refused under every rule, unless the operator opens it. Both families are here. */
struct ranges address_refused_ranges(void);

/*
 * NULL if a rule may grant the address, or else what it is, as in "a private address". One that
 * wraps an IPv4 address (NAT64, 6to4) is judged as that. It cannot know the host's own addresses.
 */
const char *address_refusal(const struct address *address, struct ranges opened);

/* The same for an IPv4 range: NULL if a rule may grant any part of it. */
const char *range_refusal(const struct range *range, struct ranges opened);

bool ranges_cover(struct ranges ranges, const struct address *address);
