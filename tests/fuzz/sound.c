/* What a handler may take for granted of a decoded value, checked without the decoder. */
#include "fuzz.h"

#include "rpc/encode.h"
#include "rpc/value.h"

#include <hutch/types.h>

static void check_struct(const struct rpc_type *type, const char *value);

static void check_range(const struct rpc_field *field, uint64_t number)
{
    require((number == 0 && field->optional) || number >= field->min);
    require(!field->max || number <= field->max);
}

static size_t check_text(enum rpc_kind kind, const char *text, uint64_t max)
{
    require(kind == RPC_OS || kind == RPC_ENV || text_is_utf8(text, strlen(text)));
    require(kind != RPC_NAME || text_is_name(text));
    require(!max || strlen(text) <= max);
    return strlen(text);
}

static void check_list(const struct rpc_field *field, const struct rpc_list *list)
{
    check_range(field, list->count);
    require(!list->items || !list->items[list->count]);
    for (size_t i = 0; list->items && i < list->count; i++) {
        if (field->kind == RPC_STRUCT)
            check_struct(field->type, list->items[i]);
        else
            check_text(field->kind, list->items[i], field->item_max);
    }
}

static void check_pairs(const struct rpc_field *field, const struct hutch_pairs *pairs)
{
    check_range(field, pairs->count);
    for (size_t i = 0; i < pairs->count; i++) {
        require(check_text(field->kind, pairs->items[i].key, field->item_max) > 0);
        require(field->kind != RPC_ENV || !strchr(pairs->items[i].key, '='));
        check_text(field->kind, pairs->items[i].value, field->item_max);
    }
}

static void check_pointer(const struct rpc_field *field, const char *pointer)
{
    if (!pointer)
        require(field->optional);
    else if (field->kind == RPC_STRUCT)
        check_struct(field->type, pointer);
    else
        check_range(field, check_text(field->kind, pointer, 0));
}

static void check_item(const struct rpc_field *field, const void *at)
{
    switch (field->kind) {
    case RPC_U32:
        return check_range(field, *(const uint32_t *)at);
    case RPC_U64:
        return check_range(field, *(const uint64_t *)at);
    case RPC_UPLOAD:
    case RPC_DOWNLOAD:
        return require(field->optional || *(const uint32_t *)at > 0);
    case RPC_ENUM:
        return require(*(const unsigned *)at < field->names->count);
    case RPC_BYTES:
        return check_range(field, ((const struct hutch_bytes *)at)->size);
    case RPC_PAIRS:
    case RPC_ENV:
        return check_pairs(field, at);
    case RPC_BOOL:
    case RPC_F64:
        return;
    default:
        return check_pointer(field, *(const char *const *)at);
    }
}

static void check_struct(const struct rpc_type *type, const char *value)
{
    for (size_t i = 0; i < type->field_count; i++) {
        const void *at = value + type->fields[i].offset;

        if (type->fields[i].list)
            check_list(&type->fields[i], at);
        else
            check_item(&type->fields[i], at);
    }
}

void require_sound(const struct rpc_type *type, const void *value)
{
    auto_buf struct buf first = {0}, second = {0};
    auto_value void *copy = NULL;

    check_struct(type, value);
    rpc_encode(&first, type, value);
    copy = rpc_value_parse(type, first.data, first.size, &failure);
    assert_ok(copy ? 0 : -1);
    rpc_encode(&second, type, copy);
    require_same(&first, &second);
}
