/*
 * One inspected flow.
 *
 *                      +- exchange -+
 *     guest side ------+- exchange -+------ server side (HTTP/2)
 *     (HTTP/1 or 2)    +- exchange -------- server side (HTTP/1)
 *
 * A side is a connection and the protocol on it. Sides share nothing but exchanges, and never run
 * each other: one changes an exchange, which wakes the other. Those that are awake take a step
 * each, once the loop has handed out all its events. So no parser is ever entered twice, nothing is
 * freed under a caller, and what many streams have to say goes out in one write.
 *
 * A step does all that can be done, and may be taken at any time.
 */
#pragma once

#include "base/buf.h"
#include "base/list.h"
#include "gate/conn.h"
#include "gate/gate.h"

#define SESSION_STREAMS_MAX 100
#define SESSION_HEAD_TIMEOUT_S 60
#define SESSION_SPARE_SERVER_S 60

#define SIDE_READ_MAX (64 * KiB)
#define SIDE_OUT_FULL (64 * KiB) /* no more is prepared for a connection that has this to write */

struct exchange;
struct side;

enum side_room {
    SIDE_FULL,
    SIDE_HAS_ROOM,
    SIDE_SETTLING, /* it will soon know */
};

struct side_ops {
    void (*step)(struct side *side);
    void (*fini)(struct side *side); /* optional */

    /* A server's. None of them does I/O. */
    enum side_room (*room)(struct side *side, const struct exchange *exchange);
    void (*take)(struct side *side, struct exchange *exchange);
    void (*drop)(struct side *side, struct exchange *exchange);
};

/* The first member of each kind of side. */
struct side {
    const struct side_ops *ops;
    struct session *session;
    struct list link, awake;
    struct conn *conn;
    struct buf in, out;

    char *name;    /* of a server; NULL if it was dialled by address */
    size_t active; /* how many exchanges a server has */
    ev_timer idle; /* closes it */

    bool readable; /* a read is worth trying */
    bool blocked;  /* a write is not */
    bool eof;      /* nothing more will arrive, */
    bool reset;    /* and that was no orderly end */
    bool deaf;     /* a write has failed; what follows is dropped */

    bool hungry; /* its last step tried to read */
    bool finishing, finished;
    bool wants_read, wants_write;
};

enum session_state { SESSION_OPEN, SESSION_CLOSED, SESSION_ABORTED };

struct session {
    struct flow *flow;
    char *sni; /* NULL in the clear */
    enum session_state state;

    struct side *guest;
    bool guest_is_h2;
    struct list sides; /* the guest's too */
    struct list exchanges;
    size_t window_lent; /* see h2.c */

    /* For servers.c. */
    struct list waiting, dials;
    bool needs_dispatch, met_h1;

    struct list awake;
    ev_idle turn; /* never started, only fed */
    ev_timer deadline;
};

struct session *session_new(struct flow *flow, const char *sni);

/* Has the guest's connection closed or reset, and everything freed, after the current step. */
void session_end(struct session *session, enum session_state how);

/* Takes the steps that are due now, rather than later in the loop's turn. May free the session. */
void session_run(struct session *session);

/* Has waiting exchanges matched with servers, once no side is awake. */
void session_dispatch(struct session *session);

/* Aborts the session after `seconds`, unless it is called again. 0 is never. */
void session_set_deadline(struct session *session, double seconds);

/* Gives the guest its time to finish a head, unless the clock is already running. */
void session_await_head(struct session *session);

/* Allocates `size` zeroed bytes, which start with a side that owns `conn` and is awake. */
void *side_new(size_t size, const struct side_ops *ops, struct session *session, struct conn *conn);
void side_close(struct side *side);
void side_abort(struct side *side);

/* Closes a server's connection after `seconds`, unless it is called again. 0 is never. */
void side_close_after(struct side *side, double seconds);

void side_wake(struct side *side);

/*
 * Reads at most `limit` bytes into the room behind `into`, and returns how many, without adding
 * them to its size. A side is woken for input only if its last step has asked for some.
 */
size_t side_read(struct side *side, struct buf *into, size_t limit);

/* Reads more into `in`, and says whether there was any. */
bool side_fill(struct side *side, size_t limit);

/* Writes as much of `out` as it can. Once that is empty, it passes on `finishing`. */
void side_flush(struct side *side);

static inline bool side_is_full(const struct side *side)
{
    return side->blocked || side->out.size >= SIDE_OUT_FULL;
}
