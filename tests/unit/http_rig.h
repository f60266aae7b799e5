/*
 * The inspecting proxy on a bench: connections that are only memory, and peers to put at their
 * other ends. It stands in for conn.h, upstream.h and gate.h, which is why these tests are a
 * program of their own.
 */
#pragma once

#define HTTP_TESTS 1
#include "unit.h"

#include "gate/inspect.h"
#include "gate/upstream.h"

#include <llhttp.h>
#include <nghttp2/nghttp2.h>

#define RIG_SERVERS_MAX 128
#define PEER_CALLS_MAX 1024

#define rig_test(test) cmocka_unit_test_teardown(test, rig_teardown)

/* What a peer has seen, and has yet to send, of one request and its response. */
struct call {
    int32_t id;
    struct buf head; /* "METHOD TARGET" or "STATUS", then "name: value" lines; interim ones first */
    struct buf body, trailers;
    bool ended, reset;

    struct buf unsent;
    const char *unsent_trailers;
    bool chunked, ending;
};

struct conn {
    struct buf to_gate, from_gate;
    size_t room;                  /* for `from_gate` */
    bool eof, broken;             /* the peer has closed it, or reset it */
    bool finished, closed, reset; /* the gate has */
    bool h2;
    char *name; /* that was dialled */

    conn_ready_fn *on_ready;
    void *owner;
    bool want_read, want_write;

    /* Once peer_attach() has given it a peer. */
    struct call *calls;
    size_t call_count, current;
    bool is_server, stalled, in_body;
    nghttp2_session *ng;
    llhttp_t parser;
};

extern struct rig {
    /* To set before rig_open(). The flow is to 192.0.2.1, which both names lead to. */
    const char *allow, *deny; /* rules with '|' between them; by default a.test is allowed */
    bool tls, guest_h2, server_h2;
    bool peers;            /* attach one to every connection */
    size_t read_max;       /* 0 for no limit */
    uint32_t streams_max;  /* of an HTTP/2 server; 0 for no limit */
    enum hutch_code fails; /* what dials end in */
    const char *layer;     /* that denials come from, if not "http" */

    struct flow flow;
    struct conn *guest, *servers[RIG_SERVERS_MAX];
    size_t server_count, dials, denials;
    struct buf denial; /* the last, as "NAME|REQUEST|RULE|REASON" */
    bool ended;
} rig;

/* Makes the guest's connection. rig_open() also gives it to the proxy. */
void rig_connect(void);
void rig_open(void);
int rig_teardown(void **state);

/* Runs the gate and the peers until nothing more happens. */
void rig_settle(void);

/* Replaces the rules, and has the flow reviewed. Nothing else runs. */
void rig_review(const char *allow, const char *deny);

/* Lets the flow's deadline pass, and says whether it had one. */
bool rig_expire(void);

/* Lets `seconds` pass for the connections to servers that are idle. */
void rig_idle(double seconds);

/* How much the gate holds of bodies and of what it has to read or write. */
size_t rig_held(void);

/* Each settles. */
void rig_send(struct conn *conn, const char *text);
void rig_hang_up(struct conn *conn);

/* All that the gate has written to it, and no peer has read. */
static inline char *rig_text(struct conn *conn)
{
    require(conn);
    return buf_text(&conn->from_gate);
}

void peer_attach(struct conn *conn, bool is_server);
void peer_detach(struct conn *conn);

/* Has it read and write, and says whether it did. */
bool peer_run(struct conn *conn);

/*
 * These queue, and do not settle. `fields` and `trailers` are "name: value\n" lines. A request is
 * for a.test, unless `method` is NULL and `fields` has the pseudo-fields.
 */
struct call *peer_request(const char *method, const char *target, const char *fields, bool ends);
void peer_respond(struct conn *conn, struct call *call, int status, const char *fields, bool ends);
void peer_write(struct conn *conn, struct call *call, const void *data, size_t size);
void peer_end(struct conn *conn, struct call *call, const char *trailers);
