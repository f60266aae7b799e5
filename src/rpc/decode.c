#include "rpc/decode.h"

#include "base/mem.h"
#include "base/text.h"

#include <hutch/types.h>

#include <inttypes.h>

#define QUOTE_MAX 64

#define refuse(decoder, ...) error_set((decoder)->err, HUTCH_ERR_INVALID_ARGUMENT, __VA_ARGS__)

struct decoder {
    enum rpc_rigor rigor;
    msgpack_zone *zone;
    struct error *err;
};

static void *decode_struct(const struct decoder *decoder, const struct rpc_type *type,
                           const msgpack_object *map);

static void *allocate(const struct decoder *decoder, size_t size)
{
    return memset(mem_check(msgpack_zone_malloc(decoder->zone, size)), 0, size);
}

static bool is_string(const msgpack_object *object)
{
    return object->type == MSGPACK_OBJECT_STR || object->type == MSGPACK_OBJECT_BIN;
}

static bool spells(const msgpack_object *string, const char *name)
{
    return strlen(name) == string->via.str.size &&
           memcmp(name, string->via.str.ptr, string->via.str.size) == 0;
}

static int wrong_type(const struct decoder *decoder, const char *wanted, const msgpack_object *got)
{
    static const char *const names[] = {
        [MSGPACK_OBJECT_NIL] = "nil",
        [MSGPACK_OBJECT_BOOLEAN] = "a boolean",
        [MSGPACK_OBJECT_POSITIVE_INTEGER] = "an integer",
        [MSGPACK_OBJECT_NEGATIVE_INTEGER] = "a negative integer",
        [MSGPACK_OBJECT_FLOAT32] = "a float",
        [MSGPACK_OBJECT_FLOAT64] = "a float",
        [MSGPACK_OBJECT_STR] = "a string",
        [MSGPACK_OBJECT_ARRAY] = "an array",
        [MSGPACK_OBJECT_MAP] = "a map",
        [MSGPACK_OBJECT_BIN] = "binary data",
        [MSGPACK_OBJECT_EXT] = "an extension",
    };

    return refuse(decoder, "expected %s, got %s", wanted, names[got->type]);
}

static int check_range(const struct decoder *decoder, const char *what, uint64_t value,
                       uint64_t min, uint64_t max)
{
    if (value < min)
        return refuse(decoder, "%s is %" PRIu64 ", and must be at least %" PRIu64, what, value,
                      min);
    if (max && value > max)
        return refuse(decoder, "%s is %" PRIu64 ", and may be at most %" PRIu64, what, value, max);
    return 0;
}

static int decode_integer(const struct decoder *decoder, const struct rpc_field *field,
                          const msgpack_object *object, void *at)
{
    bool stream = field->kind == RPC_UPLOAD || field->kind == RPC_DOWNLOAD;
    uint64_t max = field->max ?: field->kind == RPC_U64 ? UINT64_MAX : UINT32_MAX;

    if (object->type != MSGPACK_OBJECT_POSITIVE_INTEGER)
        return wrong_type(decoder, "an unsigned integer", object);
    if (check_range(decoder, "the value", object->via.u64, stream ? 1 : field->min, max) < 0)
        return -1;
    if (field->kind == RPC_U64)
        *(uint64_t *)at = object->via.u64;
    else
        *(uint32_t *)at = (uint32_t)object->via.u64;
    return 0;
}

static int decode_string(const struct decoder *decoder, enum rpc_kind kind, uint64_t min,
                         uint64_t max, const msgpack_object *object, const char **text)
{
    const msgpack_object_str *string = &object->via.str;

    if (!is_string(object))
        return wrong_type(decoder, "a string", object);
    if (check_range(decoder, "the length", string->size, min, max) < 0)
        return -1;
    if (memchr(string->ptr, '\0', string->size))
        return refuse(decoder, "the string contains a NUL byte");
    if (kind != RPC_OS && !text_is_utf8(string->ptr, string->size))
        return refuse(decoder, "the string is not UTF-8");

    *text = memcpy(allocate(decoder, string->size + 1), string->ptr, string->size);
    if (kind == RPC_NAME && !text_is_name(*text))
        return refuse(decoder,
                      "'%s' is not a name: use letters, digits, '_', '.' and '-', and start with a "
                      "letter or digit",
                      *text);
    return 0;
}

static int decode_pairs(const struct decoder *decoder, const struct rpc_field *field,
                        const msgpack_object *object, struct hutch_pairs *pairs)
{
    enum rpc_kind kind = field->kind == RPC_ENV ? RPC_OS : RPC_STR;
    const msgpack_object_map *map = &object->via.map;
    struct hutch_pair *items;

    if (object->type != MSGPACK_OBJECT_MAP)
        return wrong_type(decoder, "a map", object);
    if (check_range(decoder, "the count", map->size, field->min, field->max) < 0)
        return -1;

    items = allocate(decoder, map->size * sizeof *items);
    for (size_t i = 0; i < map->size; i++) {
        if (decode_string(decoder, kind, 1, field->item_max, &map->ptr[i].key, &items[i].key) < 0)
            return error_wrap(decoder->err, "a key");
        if (field->kind == RPC_ENV && strchr(items[i].key, '='))
            return refuse(decoder, "the name '%.*s' contains '='", QUOTE_MAX, items[i].key);
        if (decode_string(decoder, kind, 0, field->item_max, &map->ptr[i].val, &items[i].value) < 0)
            return error_wrap(decoder->err, "%.*s", QUOTE_MAX, items[i].key);
    }
    *pairs = (struct hutch_pairs){items, map->size};
    return 0;
}

static int decode_enum(const struct decoder *decoder, const struct rpc_enum *names,
                       const msgpack_object *object, unsigned *value)
{
    auto_buf struct buf choices = {0};

    if (!is_string(object))
        return wrong_type(decoder, "a string", object);
    for (*value = (unsigned)names->count - 1; *value > 0; --*value) {
        if (spells(object, names->names[*value]))
            return 0;
    }
    if (decoder->rigor == RPC_LENIENT)
        return 0;

    for (size_t i = 1; i < names->count; i++)
        buf_printf(&choices, "%s%s", i > 1 ? ", " : "", names->names[i]);
    return refuse(decoder, "'%.*s' is not one of %s", (int)MIN(object->via.str.size, QUOTE_MAX),
                  object->via.str.ptr, buf_text(&choices));
}

static int decode_item(const struct decoder *decoder, const struct rpc_field *field,
                       const msgpack_object *object, void *at)
{
    switch (field->kind) {
    case RPC_BOOL:
        if (object->type != MSGPACK_OBJECT_BOOLEAN)
            return wrong_type(decoder, "a boolean", object);
        *(bool *)at = object->via.boolean;
        return 0;
    case RPC_F64:
        if (object->type == MSGPACK_OBJECT_POSITIVE_INTEGER)
            *(double *)at = (double)object->via.u64;
        else if (object->type == MSGPACK_OBJECT_FLOAT32 || object->type == MSGPACK_OBJECT_FLOAT64)
            *(double *)at = object->via.f64;
        else
            return wrong_type(decoder, "a number", object);
        return 0;
    case RPC_STR:
    case RPC_NAME:
    case RPC_OS:
        if (field->list)
            return decode_string(decoder, field->kind, 0, field->item_max, object, at);
        return decode_string(decoder, field->kind, field->min, field->max, object, at);
    case RPC_BYTES:
        if (!is_string(object))
            return wrong_type(decoder, "binary data", object);
        *(struct hutch_bytes *)at = (struct hutch_bytes){object->via.bin.ptr, object->via.bin.size};
        return check_range(decoder, "the size", object->via.bin.size, field->min, field->max);
    case RPC_PAIRS:
    case RPC_ENV:
        return decode_pairs(decoder, field, object, at);
    case RPC_ENUM:
        return decode_enum(decoder, field->names, object, at);
    case RPC_STRUCT:
        return (*(void **)at = decode_struct(decoder, field->type, object)) ? 0 : -1;
    default:
        return decode_integer(decoder, field, object, at);
    }
}

static int decode_list(const struct decoder *decoder, const struct rpc_field *field,
                       const msgpack_object *object, struct rpc_list *list)
{
    const msgpack_object_array *array = &object->via.array;
    const void **items;

    if (object->type != MSGPACK_OBJECT_ARRAY)
        return wrong_type(decoder, "an array", object);
    if (check_range(decoder, "the count", array->size, field->min, field->max) < 0)
        return -1;

    items = allocate(decoder, (array->size + 1) * sizeof(void *));
    for (size_t i = 0; i < array->size; i++) {
        if (decode_item(decoder, field, &array->ptr[i], &items[i]) < 0)
            return error_wrap(decoder->err, "item %zu", i);
    }
    *list = (struct rpc_list){items, array->size};
    return 0;
}

/* Decodes one key and value into `value`, and marks the field in `seen`. */
static int decode_entry(const struct decoder *decoder, const struct rpc_type *type,
                        const msgpack_object_kv *entry, char *value, uint64_t *seen)
{
    const struct rpc_field *field;
    size_t index = 0;
    void *at;

    if (!is_string(&entry->key))
        return wrong_type(decoder, "a string as a key", &entry->key);
    while (index < type->field_count && !spells(&entry->key, type->fields[index].name))
        index++;
    if (index == type->field_count && decoder->rigor == RPC_LENIENT)
        return 0;
    if (index == type->field_count)
        return error_set(decoder->err, HUTCH_ERR_UNKNOWN_FIELD, "unknown field '%.*s'",
                         (int)MIN(entry->key.via.str.size, QUOTE_MAX), entry->key.via.str.ptr);

    field = &type->fields[index];
    at = value + field->offset;
    if (*seen & 1ULL << index)
        return refuse(decoder, "%s: given twice", field->name);
    *seen |= 1ULL << index;
    if (field->optional && entry->val.type == MSGPACK_OBJECT_NIL)
        return 0;
    if ((field->list ? decode_list(decoder, field, &entry->val, at)
                     : decode_item(decoder, field, &entry->val, at)) < 0)
        return error_wrap(decoder->err, "%s", field->name);
    return 0;
}

static int decode_fields(const struct decoder *decoder, const struct rpc_type *type,
                         const msgpack_object *map, void *value)
{
    uint64_t seen = 0;

    if (map->type != MSGPACK_OBJECT_MAP)
        return wrong_type(decoder, "a map", map);
    for (size_t i = 0; i < map->via.map.size; i++) {
        if (decode_entry(decoder, type, &map->via.map.ptr[i], value, &seen) < 0)
            return -1;
    }
    for (size_t i = 0; i < type->field_count; i++) {
        if (!type->fields[i].optional && !(seen & 1ULL << i))
            return refuse(decoder, "%s: missing", type->fields[i].name);
    }
    return 0;
}

static void *decode_struct(const struct decoder *decoder, const struct rpc_type *type,
                           const msgpack_object *map)
{
    void *value = allocate(decoder, type->size);

    return decode_fields(decoder, type, map, value) < 0 ? NULL : value;
}

void *rpc_decode(const struct rpc_type *type, const msgpack_object *map, enum rpc_rigor rigor,
                 msgpack_zone *zone, struct error *err)
{
    return decode_struct(&(struct decoder){rigor, zone, err}, type, map);
}

msgpack_object rpc_unpack(const void *data, size_t size, msgpack_zone *zone)
{
    msgpack_object object;

    /* Should msgpack-c refuse what the scanner passed, nil is something that nobody accepts. */
    if (msgpack_unpack(data, size, NULL, zone, &object) != MSGPACK_UNPACK_SUCCESS)
        object.type = MSGPACK_OBJECT_NIL;
    return object;
}
