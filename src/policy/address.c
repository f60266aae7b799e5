#include "policy/address.h"

#include "base/units.h"

#include <arpa/inet.h>
#include <stdio.h>
#include <string.h>

#define IPV4_AT 12
#define IPV4_BITS_BEFORE 96

/* clang-format off */
#define V4(a, b, c, d, bits) {{{[10] = 0xff, 0xff, a, b, c, d}}, IPV4_BITS_BEFORE + (bits)}
#define V6(bits, ...) {{{__VA_ARGS__}}, bits}

/* The first that covers an address names it. Of IPv6, only 2000::/3 is in public use. */
#define REFUSED(X) \
    X(V4(0, 0, 0, 0, 8), "an address of this host") \
    X(V4(10, 0, 0, 0, 8), "a private address") \
    X(V4(100, 64, 0, 0, 10), "a carrier-NAT address") \
    X(V4(127, 0, 0, 0, 8), "a loopback address") \
    X(V4(168, 63, 129, 16, 32), "a cloud's metadata address") \
    X(V4(169, 254, 0, 0, 16), "a link-local address") \
    X(V4(172, 16, 0, 0, 12), "a private address") \
    X(V4(192, 0, 0, 0, 24), "a reserved address") \
    X(V4(192, 88, 99, 0, 24), "a reserved address") \
    X(V4(192, 168, 0, 0, 16), "a private address") \
    X(V4(198, 18, 0, 0, 15), "a benchmarking address") \
    X(V4(224, 0, 0, 0, 4), "a multicast address") \
    X(V4(240, 0, 0, 0, 4), "a reserved address") \
    X(V6(128, [15] = 1), "a loopback address") \
    X(V6(7, 0xfc), "a private address") \
    X(V6(10, 0xfe, 0x80), "a link-local address") \
    X(V6(8, 0xff), "a multicast address") \
    X(V6(23, 0x20, 0x01), "a reserved address") \
    X(V6(3, 0x00), "a reserved address") \
    X(V6(2, 0x40), "a reserved address") \
    X(V6(1, 0x80), "a reserved address")
/* clang-format on */

#define RANGE_OF(range, what) range,
#define WHAT_OF(range, what) what,
static const struct range refused[] = {REFUSED(RANGE_OF)};
static const char *const refused_as[] = {REFUSED(WHAT_OF)};

struct address address_from_ipv4(uint32_t number)
{
    return (struct address){{[10] = 0xff,
                             0xff,
                             (uint8_t)(number >> 24),
                             (uint8_t)(number >> 16),
                             (uint8_t)(number >> 8),
                             (uint8_t)number}};
}

bool address_is_ipv4(const struct address *address)
{
    struct address any = address_from_ipv4(0);

    return memcmp(address->bytes, any.bytes, IPV4_AT) == 0;
}

static uint32_t number_at(const struct address *address, size_t offset)
{
    uint32_t number;

    memcpy(&number, address->bytes + offset, sizeof number);
    return ntohl(number);
}

uint32_t address_to_ipv4(const struct address *address)
{
    return number_at(address, IPV4_AT);
}

bool address_equal(const struct address *a, const struct address *b)
{
    return memcmp(a->bytes, b->bytes, sizeof a->bytes) == 0;
}

bool address_parse(const char *text, struct address *address)
{
    *address = address_from_ipv4(0);
    return inet_pton(AF_INET, text, address->bytes + IPV4_AT) == 1 ||
           inet_pton(AF_INET6, text, address->bytes) == 1;
}

const char *address_format(const struct address *address, char text[ADDRESS_TEXT_SIZE])
{
    if (address_is_ipv4(address))
        inet_ntop(AF_INET, address->bytes + IPV4_AT, text, ADDRESS_TEXT_SIZE);
    else
        inet_ntop(AF_INET6, address->bytes, text, ADDRESS_TEXT_SIZE);
    return text;
}

struct address address_unwrap(const struct address *address)
{
    static const struct range nat64 = V6(96, 0x00, 0x64, 0xff, 0x9b);
    static const struct range six_to_four = V6(16, 0x20, 0x02);

    if (range_covers(&nat64, address))
        return address_from_ipv4(number_at(address, IPV4_AT));
    if (range_covers(&six_to_four, address))
        return address_from_ipv4(number_at(address, 2));
    return *address;
}

static struct address keep_bits(struct address address, unsigned bits)
{
    size_t whole = bits / 8;

    if (whole < sizeof address.bytes) {
        address.bytes[whole] &= (uint8_t)(0xff00 >> bits % 8);
        memset(address.bytes + whole + 1, 0, sizeof address.bytes - whole - 1);
    }
    return address;
}

int range_parse(const char *text, struct range *range, struct error *err)
{
    size_t size = strcspn(text, "/");
    uint64_t width = memchr(text, ':', size) ? 128 : 32, bits = width;
    char base[ADDRESS_TEXT_SIZE] = "";
    struct address written;

    if (size < sizeof base)
        memcpy(base, text, size);
    if (!address_parse(base, &written))
        return error_set(err, HUTCH_ERR_INVALID_ARGUMENT,
                         "an address is four numbers up to 255 without leading zeros, like "
                         "198.51.100.7, and a range is like 198.51.100.0/24");
    if (text[size] && units_count(text + size + 1, 0, width, &bits, err) < 0)
        return error_set(err, HUTCH_ERR_INVALID_ARGUMENT,
                         "after the '/' comes a number of bits, from 0 to %u", (unsigned)width);
    range->bits = (unsigned)(128 - width + bits);
    range->base = keep_bits(written, range->bits);
    if (!address_equal(&range->base, &written))
        return error_set(err, HUTCH_ERR_INVALID_ARGUMENT,
                         "it has host bits set; write %s for the range, or %s for one address",
                         range_text(range), address_text(&written));
    return 0;
}

const char *range_format(const struct range *range, char text[RANGE_TEXT_SIZE])
{
    size_t size = strlen(address_format(&range->base, text));

    if (range->bits < 128)
        snprintf(text + size, RANGE_TEXT_SIZE - size, "/%u",
                 range->bits - (address_is_ipv4(&range->base) ? IPV4_BITS_BEFORE : 0));
    return text;
}

bool range_covers(const struct range *range, const struct address *address)
{
    struct address network = keep_bits(*address, range->bits);

    return address_equal(&network, &range->base) &&
           address_is_ipv4(address) == address_is_ipv4(&range->base);
}

bool range_contains(const struct range *outer, const struct range *inner)
{
    return outer->bits <= inner->bits && range_covers(outer, &inner->base);
}

bool ranges_cover(struct ranges ranges, const struct address *address)
{
    for (size_t i = 0; i < ranges.count; i++)
        if (range_covers(&ranges.items[i], address))
            return true;
    return false;
}

struct ranges address_refused_ranges(void)
{
    return (struct ranges){refused, ARRAY_SIZE(refused)};
}

const char *range_refusal(const struct range *range, struct ranges opened)
{
    for (size_t i = 0; i < opened.count; i++)
        if (range_contains(&opened.items[i], range) || range_contains(range, &opened.items[i]))
            return NULL;
    for (size_t i = 0; i < ARRAY_SIZE(refused); i++)
        if (range_contains(&refused[i], range))
            return refused_as[i];
    return NULL;
}

const char *address_refusal(const struct address *address, struct ranges opened)
{
    return range_refusal(&(struct range){address_unwrap(address), 128}, opened);
}
