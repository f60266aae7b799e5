/* What lasts for a whole run: the connection, the report so far, and the line of progress. */
#pragma once

#include "base/buf.h"
#include "base/random.h"
#include "bench/bench.h"

#define NS_PER_MS 1000000ULL
#define NS_PER_S 1000000000ULL

struct session {
    struct hutch *hutch;
    const struct bench_plan *plan;
    json_t *report, *notes;

    char id[ID_SIZE];
    struct hutch_pair label; /* on each of its sandboxes */
    json_t *subjects;        /* the ids of those that may have had snapshots taken */

    const struct hutch_sandbox *model; /* the first; the rest have its image and size */
    uint32_t room;                     /* how many it may have at once */
    uint32_t pool_size;                /* of the pool for that image and size */
    bool pool_stuck, no_metrics;

    char doing[64];
    bool on_terminal;
    uint64_t shown_ns;
};

void session_init(struct session *session, struct hutch *hutch, const struct bench_plan *plan);
void session_fini(struct session *session);

uint64_t now_ns(void);

bool session_connected(const struct session *session);

/* Whether the user has had enough, or the daemon has gone. */
bool session_stopped(const struct session *session);

/* Runs callbacks. It returns by `until_ns`, and may do so at any time before. */
void session_pump(struct session *session, uint64_t until_ns);

/* Ends early if the session stops. */
void session_sleep(struct session *session, uint64_t ms);

/* Makes the last call's failure `err`, and returns -1. */
int session_blame(const struct session *session, struct error *err);

/* For the reader of the report. It is given the name of what is being done. */
void session_note(struct session *session, const char *format, ...) printf_like(2);

/* Names what is being done from now on. `detail` may be NULL. */
void session_announce(struct session *session, const char *what, const char *detail);

/* Only a terminal sees this, and only a few times a second. */
void session_progress(struct session *session, const char *format, ...) printf_like(2);

/* Anyone's text, as JSON. */
json_t *report_text(const char *text);
