/* Descriptions of the schema's types. The generator fills them in; the codec follows them. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum rpc_kind {
    RPC_BOOL = 1,
    RPC_U32,
    RPC_U64,
    RPC_F64,
    RPC_STR,  /* UTF-8 without NUL */
    RPC_NAME, /* see text_is_name() */
    RPC_OS,   /* any bytes but NUL */
    RPC_BYTES,
    RPC_PAIRS, /* RPC_STR to RPC_STR */
    RPC_ENV,   /* RPC_OS to RPC_OS, with no '=' in a key */
    RPC_UPLOAD,
    RPC_DOWNLOAD,
    RPC_ENUM,
    RPC_STRUCT,
};

struct rpc_enum {
    const char *const *names; /* the first is "unknown" */
    size_t count;
};

struct rpc_field {
    const char *name;
    size_t offset;
    enum rpc_kind kind;
    bool optional, list;
    uint64_t min, max; /* of a number's value, a string's size or a list's count; no max if 0 */
    uint64_t item_max; /* of each string in a list or map */
    const struct rpc_type *type;
    const struct rpc_enum *names;
    uint32_t since; /* the first protocol that had it */
};

struct rpc_type {
    size_t size;
    const struct rpc_field *fields;
    size_t field_count;
};

/* Which of the daemon's clients may call a method. */
enum rpc_access { RPC_ACCESS_OPERATOR, RPC_ACCESS_TENANT, RPC_ACCESS_SANDBOX, RPC_ACCESS_ANYONE };

struct rpc_method {
    const char *name;
    const struct rpc_type *params;
    const struct rpc_type *result; /* NULL for a notification */
    enum rpc_access access;
};

/* The layout of every list, whether of strings or of structs. */
struct rpc_list {
    const void *const *items;
    size_t count;
};
