#include "wire.h"

#include "rpc/encode.h"

void wire_put_hex(struct buf *out, const char *hex)
{
    for (; *hex; hex += 2) {
        char digits[] = {hex[0], hex[1], '\0'}, *end;
        uint8_t byte = (uint8_t)strtoul(digits, &end, 16);

        require(end == digits + 2);
        buf_append(out, &byte, 1);
    }
}

static void pack(msgpack_packer *packer, json_t *json)
{
    auto_buf struct buf binary = {0};

    if (json_object_get(json, "$bin")) {
        wire_put_hex(&binary, json_string_value(json_object_get(json, "$bin")));
        msgpack_pack_bin_with_body(packer, binary.data, binary.size);
    } else if (json_is_object(json)) {
        msgpack_pack_map(packer, json_object_size(json));
        for (void *at = json_object_iter(json); at; at = json_object_iter_next(json, at)) {
            msgpack_pack_str_with_body(packer, json_object_iter_key(at),
                                       json_object_iter_key_len(at));
            pack(packer, json_object_iter_value(at));
        }
    } else if (json_is_array(json)) {
        msgpack_pack_array(packer, json_array_size(json));
        for (size_t i = 0; i < json_array_size(json); i++)
            pack(packer, json_array_get(json, i));
    } else if (json_is_string(json)) {
        msgpack_pack_str_with_body(packer, json_string_value(json), json_string_length(json));
    } else if (json_is_integer(json)) {
        msgpack_pack_int64(packer, json_integer_value(json));
    } else if (json_is_real(json)) {
        msgpack_pack_double(packer, json_real_value(json));
    } else if (json_is_boolean(json)) {
        (json_is_true(json) ? msgpack_pack_true : msgpack_pack_false)(packer);
    } else {
        msgpack_pack_nil(packer);
    }
}

static json_t *to_json(const msgpack_object *object)
{
    const msgpack_object_union *via = &object->via;
    auto_buf struct buf hex = {0};
    json_t *json;

    switch (object->type) {
    case MSGPACK_OBJECT_NIL:
        return json_null();
    case MSGPACK_OBJECT_BOOLEAN:
        return json_boolean(via->boolean);
    case MSGPACK_OBJECT_POSITIVE_INTEGER:
        return json_integer(via->i64);
    case MSGPACK_OBJECT_FLOAT32:
    case MSGPACK_OBJECT_FLOAT64:
        return json_real(via->f64);
    case MSGPACK_OBJECT_STR:
        json = json_stringn(via->str.ptr ?: "", via->str.size);
        require(json); /* a str holds UTF-8 */
        return json;
    case MSGPACK_OBJECT_BIN:
        for (size_t i = 0; i < via->bin.size; i++)
            buf_printf(&hex, "%02x", (uint8_t)via->bin.ptr[i]);
        return json_pack("{ss}", "$bin", buf_text(&hex));
    case MSGPACK_OBJECT_ARRAY:
        json = json_array();
        for (size_t i = 0; i < via->array.size; i++)
            json_array_append_new(json, to_json(&via->array.ptr[i]));
        return json;
    case MSGPACK_OBJECT_MAP:
        json = json_object();
        for (const msgpack_object_kv *at = via->map.ptr; at != via->map.ptr + via->map.size; at++)
            json_object_setn_new(json, at->key.via.str.ptr, at->key.via.str.size,
                                 to_json(&at->val));
        return json;
    default:
        fail_with("the protocol has no use for this type", __FILE__, __LINE__);
    }
}

__attribute__((format(printf, 1, 0))) static json_t *parse(const char *format, va_list args)
{
    auto_free char *text = NULL;
    json_t *json;

    require(vasprintf(&text, format, args) >= 0);
    for (char *quote = text; (quote = strchr(quote, '\''));)
        *quote = '"';
    json = json_loads(text, JSON_DECODE_ANY | JSON_ALLOW_NUL, NULL);
    if (!json)
        fail_with(text, __FILE__, __LINE__);
    return json;
}

void wire_put(struct buf *out, const char *format, ...)
{
    msgpack_packer packer = rpc_packer(out);
    auto_json json_t *json = NULL;
    va_list args;

    va_start(args, format);
    json = parse(format, args);
    va_end(args);
    pack(&packer, json);
}

json_t *wire_take(struct buf *in)
{
    auto_with(msgpack_unpacked_destroy) msgpack_unpacked value = {0};
    size_t size = 0;
    json_t *json;

    require(msgpack_unpack_next(&value, (char *)in->data, in->size, &size) ==
            MSGPACK_UNPACK_SUCCESS);
    json = to_json(&value.data);
    buf_consume(in, size);
    return json;
}

void wire_expect(struct buf *in, const char *format, ...)
{
    auto_json json_t *got = wire_take(in), *wanted = NULL;
    va_list args;

    va_start(args, format);
    wanted = parse(format, args);
    va_end(args);
    if (!json_equal(got, wanted))
        fail_with(json_dumps(got, JSON_ENCODE_ANY), __FILE__, __LINE__);
}

void wire_expect_error(struct buf *in, int64_t id, const char *code)
{
    auto_json json_t *frame = wire_take(in);
    const char *got_code, *message, *method;
    json_int_t type, got_id;
    json_t *error;
    int retryable;

    if (id == NO_REPLY) {
        require(json_unpack(frame, "[Is[o!]!]", &type, &method, &error) == 0 && type == 2);
        assert_string_equal(method, "rpc.error");
    } else {
        require(json_unpack(frame, "[IIon!]", &type, &got_id, &error) == 0 && type == 1);
        assert_int_equal(got_id, id);
    }
    require(json_unpack(error, "{ss ss sb!}", "code", &got_code, "message", &message, "retryable",
                        &retryable) == 0);
    assert_string_equal(got_code, code);
    assert_int_equal(retryable, strcmp(code, "busy") == 0);
    assert_true(message[0]);
}

void wire_ignore_output(struct rpc_peer *peer)
{
}
