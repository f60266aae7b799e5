#include "rpc/encode.h"

#include "base/text.h"

#include <hutch/types.h>

static int append(void *out, const char *data, size_t size)
{
    buf_append(out, data, size);
    return 0;
}

msgpack_packer rpc_packer(struct buf *out)
{
    return (msgpack_packer){out, append};
}

const char *rpc_enum_name(const struct rpc_enum *names, unsigned value)
{
    return names->names[value < names->count ? value : 0];
}

static bool is_absent(const struct rpc_field *field, const void *at)
{
    if (!field->optional)
        return false;
    if (field->list)
        return ((const struct rpc_list *)at)->items == NULL;

    switch (field->kind) {
    case RPC_BOOL:
        return !*(const bool *)at;
    case RPC_U32:
    case RPC_UPLOAD:
    case RPC_DOWNLOAD:
    case RPC_ENUM:
        return *(const uint32_t *)at == 0;
    case RPC_U64:
        return *(const uint64_t *)at == 0;
    case RPC_F64:
        return *(const double *)at == 0;
    case RPC_BYTES:
        return ((const struct hutch_bytes *)at)->size == 0;
    case RPC_PAIRS:
    case RPC_ENV:
        return ((const struct hutch_pairs *)at)->items == NULL;
    default:
        return *(const void *const *)at == NULL;
    }
}

/* What is not UTF-8 goes as `bin`, so that no decoder chokes on a `str`. */
static void pack_string(msgpack_packer *packer, const char *text)
{
    size_t size = text ? strlen(text) : 0;

    if (text_is_utf8(text, size))
        msgpack_pack_str_with_body(packer, text, size);
    else
        msgpack_pack_bin_with_body(packer, text, size);
}

static void pack_pairs(msgpack_packer *packer, const struct hutch_pairs *pairs)
{
    msgpack_pack_map(packer, pairs->count);
    for (size_t i = 0; i < pairs->count; i++) {
        pack_string(packer, pairs->items[i].key);
        pack_string(packer, pairs->items[i].value);
    }
}

static void pack_item(uint32_t protocol, msgpack_packer *packer, const struct rpc_field *field,
                      const void *at)
{
    const struct hutch_bytes *bytes = at;

    switch (field->kind) {
    case RPC_BOOL:
        (*(const bool *)at ? msgpack_pack_true : msgpack_pack_false)(packer);
        break;
    case RPC_U32:
    case RPC_UPLOAD:
    case RPC_DOWNLOAD:
        msgpack_pack_uint32(packer, *(const uint32_t *)at);
        break;
    case RPC_U64:
        msgpack_pack_uint64(packer, *(const uint64_t *)at);
        break;
    case RPC_F64:
        msgpack_pack_double(packer, *(const double *)at);
        break;
    case RPC_STR:
    case RPC_NAME:
    case RPC_OS:
        pack_string(packer, *(const char *const *)at);
        break;
    case RPC_BYTES:
        msgpack_pack_bin_with_body(packer, bytes->data, bytes->size);
        break;
    case RPC_PAIRS:
    case RPC_ENV:
        pack_pairs(packer, at);
        break;
    case RPC_ENUM:
        pack_string(packer, rpc_enum_name(field->names, *(const unsigned *)at));
        break;
    case RPC_STRUCT:
        rpc_encode_as_of(protocol, packer->data, field->type, *(const void *const *)at);
        break;
    }
}

void rpc_encode_as_of(uint32_t protocol, struct buf *out, const struct rpc_type *type,
                      const void *value)
{
    msgpack_packer packer = rpc_packer(out);
    size_t field_count = value ? type->field_count : 0;
    size_t present = 0;

    while (field_count > 0 && type->fields[field_count - 1].since > protocol)
        field_count--;
    for (size_t i = 0; i < field_count; i++)
        present += !is_absent(&type->fields[i], (const char *)value + type->fields[i].offset);
    msgpack_pack_map(&packer, present);

    for (size_t i = 0; i < field_count; i++) {
        const struct rpc_field *field = &type->fields[i];
        const void *at = (const char *)value + field->offset;
        const struct rpc_list *list = at;

        if (is_absent(field, at))
            continue;
        msgpack_pack_str_with_body(&packer, field->name, strlen(field->name));
        if (!field->list) {
            pack_item(protocol, &packer, field, at);
            continue;
        }
        msgpack_pack_array(&packer, list->count);
        for (size_t k = 0; k < list->count; k++)
            pack_item(protocol, &packer, field, &list->items[k]);
    }
}

void rpc_encode(struct buf *out, const struct rpc_type *type, const void *value)
{
    rpc_encode_as_of(HUTCH_PROTOCOL, out, type, value);
}
