/* From the schema's structs to MessagePack. */
#pragma once

#include "base/buf.h"
#include "rpc/type.h"

#include <msgpack.h>

/* A packer that appends to `out`. */
msgpack_packer rpc_packer(struct buf *out);

/* Appends `value` as a map, without the optional fields that are zero. NULL is an empty map. */
void rpc_encode(struct buf *out, const struct rpc_type *type, const void *value);

/* The same, for a value whose structs end where they did in an earlier protocol. */
void rpc_encode_as_of(uint32_t protocol, struct buf *out, const struct rpc_type *type,
                      const void *value);

const char *rpc_enum_name(const struct rpc_enum *names, unsigned value);
