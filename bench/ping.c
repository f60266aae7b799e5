/*
 * bench-ping HUTCH_SOCKET REDIS_SOCKET
 *
 * Prints the median round trip of each server's ping, in nanoseconds. One function drives both, in
 * alternating bursts, so that neither the client nor the moment favours one.
 */
#include "base/clock.h"
#include "base/sock.h"

#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#define BURST 100
#define ROUNDS 50000

#define BYTES(literal) literal, sizeof(literal) - 1

struct server {
    const char *request;
    size_t request_size;
    const char *reply;
    size_t reply_size;
    int fd;
    uint64_t samples_ns[ROUNDS];
};

static struct server servers[] = {
    {BYTES("\x94\x00\x01\xa4ping\x91\x80"), BYTES("\x94\x01\x01\xc0\x80")},
    {BYTES("*1\r\n$4\r\nPING\r\n"), BYTES("+PONG\r\n")},
};

static int round_trip(struct server *server, size_t round, struct error *err)
{
    uint64_t start_ns = clock_read_ns(CLOCK_MONOTONIC);
    char reply[64];
    ssize_t size;

    if (write(server->fd, server->request, server->request_size) < 0 ||
        (size = read(server->fd, reply, sizeof reply)) < 0)
        return error_sys(err, "the connection broke");
    server->samples_ns[round] = clock_read_ns(CLOCK_MONOTONIC) - start_ns;
    if ((size_t)size != server->reply_size || memcmp(reply, server->reply, (size_t)size) != 0)
        return error_set(err, HUTCH_ERR_PROTOCOL, "the reply was not a pong");
    return 0;
}

static int measure(char **paths, struct error *err)
{
    for (size_t i = 0; i < ARRAY_SIZE(servers); i++) {
        servers[i].fd = sock_connect(paths[i], err);
        if (servers[i].fd < 0)
            return -1;
        fcntl(servers[i].fd, F_SETFL, 0);
    }
    for (size_t first = 0; first < ROUNDS; first += BURST) {
        for (size_t i = 0; i < ARRAY_SIZE(servers) * BURST; i++) {
            if (round_trip(&servers[i / BURST], first + i % BURST, err) < 0)
                return -1;
        }
    }
    return 0;
}

static int compare(const void *a, const void *b)
{
    uint64_t left = *(const uint64_t *)a, right = *(const uint64_t *)b;

    return (left > right) - (left < right);
}

int main(int argc, char **argv)
{
    struct error err = {.message = "usage: bench-ping HUTCH_SOCKET REDIS_SOCKET"};

    if (argc != 3 || measure(argv + 1, &err) < 0) {
        fprintf(stderr, "bench-ping: %s\n", err.message);
        return 1;
    }
    for (size_t i = 0; i < ARRAY_SIZE(servers); i++) {
        qsort(servers[i].samples_ns, ROUNDS, sizeof(uint64_t), compare);
        printf("%" PRIu64 "\n", servers[i].samples_ns[ROUNDS / 2]);
    }
    return 0;
}
