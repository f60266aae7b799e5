#include "cli/json.h"

#include "base/mem.h"
#include "base/text.h"
#include "rpc/encode.h"

#include <stdio.h>

static json_t *from_bytes(const void *data, size_t size)
{
    auto_buf struct buf copy = {0};
    char *text;

    buf_append(&copy, data, size);
    text = buf_text(&copy);
    for (size_t at = 0; at < size; at += strlen(text + at) + 1)
        text_repair(text + at);
    return json_stringn(text, size);
}

json_t *json_from_text(const char *text)
{
    return from_bytes(text, strlen(text));
}

static json_t *from_pairs(const struct hutch_pairs *pairs)
{
    json_t *object = json_object();

    for (size_t i = 0; i < pairs->count; i++) {
        auto_free char *key = mem_strdup(pairs->items[i].key);

        text_repair(key);
        json_object_set_new(object, key, json_from_text(pairs->items[i].value));
    }
    return object;
}

/* Returns NULL for an optional field that is absent. */
static json_t *from_item(const struct rpc_field *field, const void *at)
{
    const struct hutch_bytes *bytes = at;
    const struct hutch_pairs *pairs = at;
    bool required = !field->optional;

    switch (field->kind) {
    case RPC_BOOL:
        return required || *(const bool *)at ? json_boolean(*(const bool *)at) : NULL;
    case RPC_U32:
    case RPC_UPLOAD:
    case RPC_DOWNLOAD:
        return required || *(const uint32_t *)at ? json_integer(*(const uint32_t *)at) : NULL;
    case RPC_U64:
        return required || *(const uint64_t *)at
                   ? json_integer((json_int_t)MIN(*(const uint64_t *)at, INT64_MAX))
                   : NULL;
    case RPC_F64:
        return required || *(const double *)at != 0 ? json_real(*(const double *)at) : NULL;
    case RPC_STR:
    case RPC_NAME:
    case RPC_OS:
        return *(const char *const *)at ? json_from_text(*(const char *const *)at) : NULL;
    case RPC_BYTES:
        return required || bytes->size ? from_bytes(bytes->data, bytes->size) : NULL;
    case RPC_PAIRS:
    case RPC_ENV:
        return required || pairs->count ? from_pairs(pairs) : NULL;
    case RPC_ENUM:
        return required || *(const unsigned *)at
                   ? json_string(rpc_enum_name(field->names, *(const unsigned *)at))
                   : NULL;
    case RPC_STRUCT:
        return *(const void *const *)at ? json_from_schema(field->type, *(const void *const *)at)
                                        : NULL;
    }
    return NULL;
}

static json_t *from_list(const struct rpc_field *field, const struct rpc_list *list)
{
    json_t *array = list->count || !field->optional ? json_array() : NULL;

    for (size_t i = 0; i < list->count; i++)
        json_array_append_new(array, from_item(field, &list->items[i]));
    return array;
}

json_t *json_from_schema(const struct rpc_type *type, const void *value)
{
    json_t *object = json_object();

    for (size_t i = 0; i < type->field_count; i++) {
        const struct rpc_field *field = &type->fields[i];
        const void *at = (const char *)value + field->offset;
        json_t *member = field->list ? from_list(field, at) : from_item(field, at);

        if (member)
            json_object_set_new(object, field->name, member);
    }
    return object;
}

void json_print(json_t *document)
{
    json_dumpf(mem_check(document), stdout,
               JSON_INDENT(2) | JSON_ENSURE_ASCII | JSON_REAL_PRECISION(12));
    putchar('\n');
    json_decref(document);
}
