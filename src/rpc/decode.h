/* From MessagePack to the schema's structs, checking every type and limit on the way. */
#pragma once

#include "base/error.h"
#include "rpc/type.h"

#include <msgpack.h>

enum rpc_rigor {
    RPC_STRICT,  /* for parameters: an unknown key or enum value is the caller's mistake */
    RPC_LENIENT, /* for results and stored values: they may come from a later version */
};

/* Unpacks one value that frame_scan() has passed. It points into `data` and `zone`. */
msgpack_object rpc_unpack(const void *data, size_t size, msgpack_zone *zone);

/*
 * Returns the struct, or NULL. It lives in `zone`, and its `bytes` fields point where `map` does.
 * Each list that is present ends with a NULL beyond its count.
 */
void *rpc_decode(const struct rpc_type *type, const msgpack_object *map, enum rpc_rigor rigor,
                 msgpack_zone *zone, struct error *err);
