/*
 * bench-ping HUTCH_SOCKET REDIS_SOCKET ROUNDS DEPTH PAUSE_US
 *
 * A round sends DEPTH pings at once and waits for all their replies. For each server, this prints
 * the median and the 99th percentile of a round, in nanoseconds. One function drives both, and they
 * take turns, so that neither the client nor the moment favours one.
 *
 * Without a pause, a turn is a burst of rounds. With one, it is a single round: the pings are then
 * spread evenly over time, and meet a busy server as often as it is busy.
 */
#include "base/buf.h"
#include "base/clock.h"
#include "base/mem.h"
#include "base/sock.h"
#include "base/units.h"

#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>

#define BURST 100
#define ROUNDS_MAX 100000000
#define DEPTH_MAX 1000
#define PAUSE_MAX_US 999999

#define BYTES(literal) literal, sizeof(literal) - 1

struct server {
    const char *ping;
    size_t ping_size;
    const char *pong;
    size_t pong_size;

    int fd;
    struct buf request, reply; /* a round's */
    uint64_t *samples_ns;
};

static struct server servers[] = {
    {BYTES("\x94\x00\x01\xa4ping\x91\x80"), BYTES("\x94\x01\x01\xc0\x80")},
    {BYTES("*1\r\n$4\r\nPING\r\n"), BYTES("+PONG\r\n")},
};

static uint64_t rounds, depth, pause_us;

static int prepare(struct server *server, const char *path, struct error *err)
{
    server->fd = sock_connect(path, err);
    if (server->fd < 0)
        return -1;
    fcntl(server->fd, F_SETFL, 0);
    for (size_t i = 0; i < depth; i++) {
        buf_append(&server->request, server->ping, server->ping_size);
        buf_append(&server->reply, server->pong, server->pong_size);
    }
    server->samples_ns = mem_resize(NULL, rounds, sizeof(uint64_t));
    return 0;
}

static int round_trip(struct server *server, size_t round, struct error *err)
{
    static char reply[DEPTH_MAX * 8];
    uint64_t start_ns = clock_read_ns(CLOCK_MONOTONIC);
    ssize_t size = write(server->fd, server->request.data, server->request.size);
    size_t received = 0;

    while (size > 0 && received < server->reply.size) {
        size = read(server->fd, reply + received, sizeof reply - received);
        received += (size_t)MAX(size, 0);
    }
    server->samples_ns[round] = clock_read_ns(CLOCK_MONOTONIC) - start_ns;
    if (received != server->reply.size || memcmp(reply, server->reply.data, received) != 0)
        return error_set(err, HUTCH_ERR_PROTOCOL, "the reply was not a pong");
    return 0;
}

static int measure(char **args, struct error *err)
{
    size_t turn;

    if (units_count(args[2], 1, ROUNDS_MAX, &rounds, err) < 0 ||
        units_count(args[3], 1, DEPTH_MAX, &depth, err) < 0 ||
        units_count(args[4], 0, PAUSE_MAX_US, &pause_us, err) < 0 ||
        prepare(&servers[0], args[0], err) < 0 || prepare(&servers[1], args[1], err) < 0)
        return -1;

    turn = pause_us ? 1 : BURST;
    for (size_t first = 0; first < rounds; first += turn) {
        for (size_t i = 0; i < ARRAY_SIZE(servers); i++) {
            if (pause_us)
                usleep((useconds_t)pause_us);
            for (size_t round = first; round < MIN(first + turn, rounds); round++) {
                if (round_trip(&servers[i], round, err) < 0)
                    return -1;
            }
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
    struct error err = {.message = "usage: HUTCH_SOCKET REDIS_SOCKET ROUNDS DEPTH PAUSE_US"};

    if (argc != 6 || measure(argv + 1, &err) < 0) {
        fprintf(stderr, "bench-ping: %s\n", err.message);
        return 1;
    }
    for (size_t i = 0; i < ARRAY_SIZE(servers); i++) {
        uint64_t *ns = servers[i].samples_ns;

        qsort(ns, rounds, sizeof *ns, compare);
        printf("%" PRIu64 " %" PRIu64 "\n", ns[rounds / 2], ns[rounds * 99 / 100]);
    }
    return 0;
}
