/*
 * MessagePack written as JSON, by way of msgpack-c and not of our codec. {"$bin": HEX} is binary
 * data, and in the formatted texts a single quote stands for a double one.
 */
#pragma once

#include "unit.h"

#include "rpc/peer.h"

#include <jansson.h>

#define auto_json auto_with(json_decrefp)

void wire_put(struct buf *out, const char *format, ...) printf_like(2);
void wire_put_hex(struct buf *out, const char *hex);

/* Consumes the value at the front of `in`, which must have one. */
json_t *wire_take(struct buf *in);

/* The same, and the value must be this one. */
void wire_expect(struct buf *in, const char *format, ...) printf_like(2);

/* The same for an error with this code: a reply to `id`, or an `rpc.error` if that is NO_REPLY. */
#define NO_REPLY (-1)
void wire_expect_error(struct buf *in, int64_t id, const char *code);

/* Gives a peer one frame, and evaluates to the result of dispatching it. */
#define wire_feed(peer, ...) (wire_put(&(peer)->in, __VA_ARGS__), rpc_peer_dispatch(peer, &failure))

/* An `on_output` for a peer whose `out` the test reads by itself. */
void wire_ignore_output(struct rpc_peer *peer);
