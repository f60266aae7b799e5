/*
 * The audit trail: every event as a line of JSON, in a file that is rotated.
 *
 * It is one more reader of the history, on a thread of its own, and its cursor is the file's last
 * line. So it needs no queue: after a crash, or a spell on a full or slow disk, it catches up
 * without repeating itself, and writes a gap line for what the history no longer has.
 */
#pragma once

#include "base/error.h"

#include <ev.h>
#include <stdbool.h>
#include <stdint.h>

struct trail_settings {
    const char *path;
    uint64_t size;  /* a file is rotated before it would grow beyond this */
    unsigned files; /* kept beside the current one, as PATH.1 and up */
};

/* Blocks. A last line that a crash has torn is cut off, to be written again. */
struct trail *trail_open(struct ev_loop *loop, struct trail_settings settings,
                         const char *history_path, struct error *err);

/* Says that the history has grown. */
void trail_wake(struct trail *trail);

/* Whether the last write failed. It may be NULL. */
bool trail_is_failing(const struct trail *trail);

/* Waits for the latest events to be written, but leaves a long backlog to the next daemon. */
void trail_close(struct trail *trail);
