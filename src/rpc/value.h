/* Structs of the schema that own everything they point to. Release them with rpc_value_free(). */
#pragma once

#include "base/error.h"
#include "rpc/type.h"

#define auto_value auto_with(rpc_value_release)

/* Decodes, leniently, what rpc_encode() made. Returns NULL if it does not fit the type. */
void *rpc_value_parse(const struct rpc_type *type, const void *data, size_t size,
                      struct error *err);

/* A deep copy of a value that is known to fit its type. */
void *rpc_value_copy(const struct rpc_type *type, const void *value)
    __attribute__((returns_nonnull));

void rpc_value_free(const void *value);

static inline void rpc_value_release(void *variable)
{
    rpc_value_free(*(void **)variable);
}
