/* Reads what the gate writes to one connection, as its peer would, into messages. */
#pragma once

#include "../unit/http_rig.h"
#include "fuzz.h"

#define WATCH_MESSAGES_MAX 64 /* later ones are not kept */

struct watched {
    uint32_t stream;
    struct buf head; /* "name: value\n" lines, with HTTP/2's pseudo-fields in either version */
    struct buf body;
    bool has_head, ended;
};

/* Zero it, and set the first two. */
struct watch {
    bool is_server, h2;
    bool garbled; /* it was not well-formed */
    struct watched messages[WATCH_MESSAGES_MAX + 1];
    size_t count;

    size_t taken;
    bool started, tunnel;
    llhttp_t parser;
    nghttp2_hd_inflater *inflater;
};

/* `written` is all that there has been. */
void watch_read(struct watch *watch, const struct buf *written);
void watch_fini(struct watch *watch);

/* Masks a body directly. See fuzz_http.c. */
fuzz_fn http_mask;

/* It has capitals, so that no change of case makes it, and characters that have escapes. */
#define SECRET "Tok3n/Of+TheHost"
