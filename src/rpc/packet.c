#include "rpc/packet.h"

#include <endian.h>
#include <string.h>

/* None holds a magic's first byte, nor ends as one does, so no magic forms across them. */
#define HEADER_TAG "data"
#define TRAILER "--over--"
#define GREETING_TRAILER "greeting"
#define TRAILER_SIZE (sizeof TRAILER - 1)

struct header {
    uint64_t received;
    uint32_t size;
    char tag[4];
};

/* Converts in either direction. */
static struct greeting swap_order(struct greeting greeting)
{
    greeting.nonce = htole64(greeting.nonce);
    greeting.epoch = htole64(greeting.epoch);
    greeting.received = htole64(greeting.received);
    greeting.version = htole64(greeting.version);
    return greeting;
}

void greeting_write(struct buf *out, const struct greeting *greeting)
{
    struct greeting wire = swap_order(*greeting);

    memcpy(wire.trailer, GREETING_TRAILER, sizeof wire.trailer);
    buf_append(out, &wire, sizeof wire);
}

bool greeting_read(const uint8_t *at, const char *magic, struct greeting *greeting)
{
    if (memcmp(at, magic, PACKET_MAGIC_SIZE) != 0)
        return false;
    memcpy(greeting, at, sizeof *greeting);
    *greeting = swap_order(*greeting);
    return memcmp(greeting->trailer, GREETING_TRAILER, sizeof greeting->trailer) == 0;
}

size_t packet_write(struct buf *out, const struct packet *packet)
{
    size_t size = MIN(packet->size, PACKET_PAYLOAD_MAX);
    struct header header = {htole64(packet->received), htole32((uint32_t)size), HEADER_TAG};

    buf_append(out, &header, sizeof header);
    buf_append(out, packet->payload, size);
    buf_append(out, TRAILER, TRAILER_SIZE);
    return size;
}

ssize_t packet_read(const struct buf *in, struct packet *packet)
{
    struct header header;

    if (in->size < sizeof header)
        return 0;
    memcpy(&header, in->data, sizeof header);
    *packet = (struct packet){
        .received = le64toh(header.received),
        .payload = in->data + sizeof header,
        .size = le32toh(header.size),
    };
    if (memcmp(header.tag, HEADER_TAG, sizeof header.tag) != 0 || packet->size > PACKET_PAYLOAD_MAX)
        return -1;
    if (in->size < sizeof header + packet->size + TRAILER_SIZE)
        return 0;
    if (memcmp(packet->payload + packet->size, TRAILER, TRAILER_SIZE) != 0)
        return -1;
    return (ssize_t)(sizeof header + packet->size + TRAILER_SIZE);
}
