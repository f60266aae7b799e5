/* What becomes of a TCP flow: by the rules, its names and its first bytes. It does no I/O. */
#pragma once

#include "gate/gate.h"
#include "gate/hello.h"

/* What the guest has begun with. */
struct opening {
    enum { OPENING_UNSEEN, OPENING_TLS, OPENING_HTTP, OPENING_OTHER } kind;
    struct hello hello; /* of TLS; one that is broken has no name */
};

enum route_kind {
    ROUTE_REFUSE,
    ROUTE_LOOK, /* it depends on the opening */
    ROUTE_OPAQUE,
    ROUTE_TLS,
    ROUTE_INSPECT,
};

struct route {
    enum route_kind kind;
    const char *name;          /* one of the flow's: to dial, to inspect, or to blame; or NULL */
    const char *reason, *rule; /* of a refusal */
};

/* It stays unseen for as long as more bytes are needed. */
void opening_parse(struct opening *opening, const uint8_t *data, size_t size);

struct route route_choose(const struct flow *flow, const struct opening *opening);

/* The way for whatever is neither TLS nor HTTP, if there is one: opaque, or else a refusal. */
struct route route_cover(const struct flow *flow);

/* Whether a flow may still be relayed as it is, having been dialled by `name` or by address. */
bool route_may_relay(const struct flow *flow, const struct opening *opening, const char *name);
