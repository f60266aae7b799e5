/* The link's two formats on the wire. link.h says what they are for. Integers are little-endian. */
#pragma once

#include "base/buf.h"

#include <stdbool.h>

#define PACKET_MAGIC_SIZE 8
#define PACKET_HELLO "\xfehutch?\x01"
#define PACKET_WELCOME "\xfehutch!\x01"

/* With its header and trailer, a packet fills one write to a virtio port. */
#define PACKET_PAYLOAD_MAX (32 * KiB - 24)

struct greeting {
    char magic[PACKET_MAGIC_SIZE];
    uint64_t nonce;
    uint64_t epoch;
    uint64_t received;
    uint64_t version; /* the host's newest, and then the one agreed */
    char trailer[8];  /* or half a greeting and the start of the next would pass for one */
};

struct packet {
    uint64_t received; /* acknowledges that many bytes */
    const uint8_t *payload;
    size_t size;
};

void greeting_write(struct buf *out, const struct greeting *greeting);

/* Reads a whole greeting with this magic. sizeof(struct greeting) bytes must be at `at`. */
bool greeting_read(const uint8_t *at, const char *magic, struct greeting *greeting);

/* Appends one packet with as much of the payload as it may hold, and returns how much that is. */
size_t packet_write(struct buf *out, const struct packet *packet);

/* Returns the size of the packet at the front of `in`; 0 if it is not whole; -1 if it is none. */
ssize_t packet_read(const struct buf *in, struct packet *packet);
