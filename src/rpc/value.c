#include "rpc/value.h"

#include "base/mem.h"
#include "rpc/decode.h"
#include "rpc/encode.h"
#include "rpc/frame.h"

#include <assert.h>

#define ZONE_CHUNK_SIZE 512

/* The struct, then the bytes that it was decoded from. */
struct owned {
    msgpack_zone zone;
    _Alignas(max_align_t) char value[];
};

static void *parse(const struct rpc_type *type, const void *data, size_t size, struct error *err)
{
    struct owned *owned = mem_zalloc(sizeof *owned + type->size + size);
    const void *source = memcpy(owned->value + type->size, data, size);
    msgpack_zone *scratch = mem_check(msgpack_zone_new(MSGPACK_ZONE_CHUNK_SIZE));
    msgpack_object map = rpc_unpack(source, size, scratch);
    const void *value;

    if (!msgpack_zone_init(&owned->zone, ZONE_CHUNK_SIZE))
        abort();
    value = rpc_decode(type, &map, RPC_LENIENT, &owned->zone, err);
    msgpack_zone_free(scratch);
    if (!value) {
        rpc_value_free(owned->value);
        return NULL;
    }
    return memcpy(owned->value, value, type->size);
}

void *rpc_value_parse(const struct rpc_type *type, const void *data, size_t size, struct error *err)
{
    ssize_t whole = frame_scan(&(struct frame_scanner){0}, data, size, err);

    if (whole > 0 && (size_t)whole == size)
        return parse(type, data, size, err);
    if (whole >= 0)
        (void)error_set(err, HUTCH_ERR_INVALID_FRAME, "not one whole MessagePack value");
    return NULL;
}

void *rpc_value_copy(const struct rpc_type *type, const void *value)
{
    auto_buf struct buf encoded = {0};
    struct error err;
    void *copy;

    rpc_encode(&encoded, type, value);
    copy = parse(type, encoded.data, encoded.size, &err);
    assert(copy);
    return copy;
}

void rpc_value_free(const void *value)
{
    struct owned *owned;

    if (!value)
        return;
    owned = container_of(value, struct owned, value);
    msgpack_zone_destroy(&owned->zone);
    free(owned);
}
