/* Where an inspected flow starts, and where it meets new rules. session.h says how the rest works.
 */
#include "gate/inspect.h"

#include "gate/http/guest.h"
#include "gate/http/h1.h"
#include "gate/http/servers.h"
#include "gate/http/vet.h"

#include <nghttp2/nghttp2.h>
#include <string.h>

/* In the clear, only the first bytes tell the versions apart. */
static void sniff(struct side *side)
{
    struct session *session = side->session;
    size_t size;
    bool h2;

    side_fill(side, H1_HEAD_READ);
    size = MIN(side->in.size, NGHTTP2_CLIENT_MAGIC_LEN);
    h2 = size == 0 || memcmp(side->in.data, NGHTTP2_CLIENT_MAGIC, size) == 0;
    if (h2 && size < NGHTTP2_CLIENT_MAGIC_LEN) {
        if (side->eof)
            session_end(session, SESSION_CLOSED);
        return;
    }
    session->guest = (h2 ? guest_h2_new : guest_h1_new)(session, take_ptr(side->conn));
    session->guest->in = side->in;
    session->guest->eof = side->eof;
    session->guest->reset = side->reset;
    side->in = (struct buf){0};
    side_close(side);
}

/* Whether some request on the guest's connection could still be allowed. */
static bool is_of_use(const struct session *session)
{
    struct hutch_strings names = session->flow->names;

    if (session->sni)
        return vet_server(session, session->sni);
    for (size_t i = 0; i < names.count; i++)
        if (vet_server(session, names.items[i]))
            return true;
    return vet_server(session, NULL);
}

static void on_review(struct flow *flow)
{
    struct session *session = flow->owner;

    list_each (exchange, &session->exchanges, struct exchange, link) {
        bool was_cut = exchange->cut;

        vet_again(exchange);
        /* HTTP/1 has no other way to stop a response, and need not wait for the guest to read. */
        if (exchange->cut && !was_cut && !session->guest_is_h2)
            session_end(session, SESSION_ABORTED);
    }
    servers_review(session);
    if (!is_of_use(session))
        session_end(session, SESSION_ABORTED);
    session_run(session);
}

void inspect_start(struct flow *flow, struct conn *guest, const char *sni)
{
    static const struct side_ops undecided = {sniff};
    struct session *session = session_new(flow, sni);

    flow->owner = session;
    flow->on_review = on_review;
    if (!sni)
        session->guest = side_new(sizeof(struct side), &undecided, session, guest);
    else
        session->guest = (conn_is_h2(guest) ? guest_h2_new : guest_h1_new)(session, guest);
    session->guest->readable = true;
    session_await_head(session);
}
