/*
 * The end of what a VMM writes to a named pipe. The pipe is how a log stays bounded and still
 * outlives the daemon: with nobody reading, it fills, and holds up nothing but the guest's console.
 */
#pragma once

#include "base/buf.h"
#include "base/error.h"

#include <ev.h>
#include <stdbool.h>

struct tail {
    struct buf text;
    uint64_t dropped;

    size_t limit;
    int fd;
    ev_io readable;
    ev_timer rest;
};

void tail_init(struct tail *tail, size_t limit);
void tail_fini(struct tail *tail);

/* Opens the pipe, and first makes it if need be. Blocks. */
int tail_open(struct tail *tail, const char *path, uid_t owner, struct error *err);

void tail_start(struct tail *tail, struct ev_loop *loop);

/* Takes in what is waiting in the pipe. */
void tail_drain(struct tail *tail);

/* Drains and closes the pipe. The text stays. */
void tail_stop(struct tail *tail, struct ev_loop *loop);

/* Copies out the last line that has `marker`, from the marker on, as valid UTF-8. */
bool tail_find(const struct tail *tail, const char *marker, char *line, size_t size);
