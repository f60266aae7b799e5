#include "http_watch.h"

#define FRAME_HEAD_SIZE 9

static struct watched *add_message(struct watch *watch, uint32_t stream)
{
    struct watched *message = &watch->messages[watch->count];

    watch->count += watch->count < WATCH_MESSAGES_MAX;
    message->stream = stream;
    return message;
}

/* HTTP/1. */

static struct watched *current(llhttp_t *parser)
{
    struct watch *watch = parser->data;

    return &watch->messages[watch->count - 1];
}

static int on_text(llhttp_t *parser, const char *at, size_t size)
{
    buf_append(&current(parser)->head, at, size);
    return 0;
}

#define SAY(name, text)                                                                            \
    static int name(llhttp_t *parser)                                                              \
    {                                                                                              \
        return on_text(parser, text, strlen(text));                                                \
    }

SAY(after_method, "\n:path: ")
SAY(after_name, ": ")
SAY(after_line, "\n")

static int on_begin(llhttp_t *parser)
{
    struct watch *watch = parser->data;

    if (watch->count == WATCH_MESSAGES_MAX)
        return HPE_PAUSED;
    buf_printf(&add_message(watch, 0)->head, watch->is_server ? ":method: " : ":reason: ");
    return 0;
}

static int on_head(llhttp_t *parser)
{
    if (parser->type == HTTP_RESPONSE)
        buf_printf(&current(parser)->head, ":status: %u\n", parser->status_code);
    current(parser)->has_head = true;
    return 0;
}

static int on_body(llhttp_t *parser, const char *at, size_t size)
{
    buf_append(&current(parser)->body, at, size);
    return 0;
}

static int on_end(llhttp_t *parser)
{
    current(parser)->ended = true;
    return 0;
}

static void read_h1(struct watch *watch, struct input *rest)
{
    static const llhttp_settings_t hooks = {
        .on_message_begin = on_begin,
        .on_method = on_text,
        .on_method_complete = after_method,
        .on_url = on_text,
        .on_url_complete = after_line,
        .on_status = on_text,
        .on_status_complete = after_line,
        .on_header_field = on_text,
        .on_header_field_complete = after_name,
        .on_header_value = on_text,
        .on_header_value_complete = after_line,
        .on_headers_complete = on_head,
        .on_body = on_body,
        .on_message_complete = on_end,
    };
    struct input bytes = input_take(rest, SIZE_MAX);
    llhttp_errno_t outcome;

    if (!watch->started) {
        llhttp_init(&watch->parser, watch->is_server ? HTTP_REQUEST : HTTP_RESPONSE, &hooks);
        watch->parser.data = watch;
    }
    outcome = llhttp_execute(&watch->parser, (const char *)bytes.data, bytes.size);
    watch->tunnel = outcome == HPE_PAUSED_UPGRADE;
    /* An HTTP/2 guest may use methods and targets that llhttp does not know. */
    watch->garbled =
        outcome != HPE_OK && outcome != HPE_PAUSED && !watch->tunnel &&
        !(rig.guest_h2 && (outcome == HPE_INVALID_METHOD || outcome == HPE_INVALID_URL ||
                           outcome == HPE_INVALID_CONSTANT));
    if (watch->garbled)
        error_format(&failure, HUTCH_ERR_PROTOCOL, 0, "%s", llhttp_errno_name(outcome));
}

/* HTTP/2. */

static struct watched *find_message(struct watch *watch, uint32_t stream)
{
    for (size_t i = 0; i < watch->count; i++) {
        if (watch->messages[i].stream == stream)
            return &watch->messages[i];
    }
    return add_message(watch, stream);
}

static void inflate(struct watch *watch, struct watched *message, struct input block, bool is_last)
{
    for (;;) {
        int flags = 0;
        nghttp2_nv field;
        ssize_t used = nghttp2_hd_inflate_hd2(watch->inflater, &field, &flags, block.data,
                                              block.size, is_last);

        require(used >= 0);
        input_take(&block, (size_t)used);
        if (flags & NGHTTP2_HD_INFLATE_EMIT) {
            require(nghttp2_check_header_name(field.name, field.namelen));
            require(nghttp2_check_header_value(field.value, field.valuelen));
            buf_printf(&message->head, "%.*s: %.*s\n", (int)field.namelen, field.name,
                       (int)field.valuelen, field.value);
        }
        if (flags & NGHTTP2_HD_INFLATE_FINAL) {
            nghttp2_hd_inflate_end_headers(watch->inflater);
            message->has_head = true;
            return;
        }
        if (!(flags & NGHTTP2_HD_INFLATE_EMIT) && block.size == 0)
            return;
    }
}

static void read_h2(struct watch *watch, struct input *rest)
{
    if (!watch->started) {
        require(nghttp2_hd_inflate_new(&watch->inflater) == 0);
        input_take(rest, watch->is_server ? NGHTTP2_CLIENT_MAGIC_LEN : 0);
    }
    while (rest->size >= FRAME_HEAD_SIZE) {
        const uint8_t *head = rest->data;
        size_t size = (size_t)head[0] << 16 | head[1] << 8 | head[2];
        uint32_t stream = (uint32_t)head[5] << 24 | head[6] << 16 | head[7] << 8 | head[8];
        struct input payload = {head + FRAME_HEAD_SIZE, size};
        struct watched *message;

        if (rest->size < FRAME_HEAD_SIZE + size)
            return;
        input_take(rest, FRAME_HEAD_SIZE + size);
        if (head[3] > NGHTTP2_HEADERS && head[3] != NGHTTP2_CONTINUATION)
            continue;
        message = find_message(watch, stream);
        message->ended |= head[4] & NGHTTP2_FLAG_END_STREAM;
        if (head[3] == NGHTTP2_DATA)
            buf_append(&message->body, payload.data, payload.size);
        else
            inflate(watch, message, payload, head[4] & NGHTTP2_FLAG_END_HEADERS);
    }
}

void watch_read(struct watch *watch, const struct buf *written)
{
    struct input rest = input_of(written);

    input_take(&rest, watch->taken);
    if (rest.size == 0 || watch->tunnel || watch->garbled ||
        (watch->h2 && watch->is_server && written->size < NGHTTP2_CLIENT_MAGIC_LEN))
        return;
    (watch->h2 ? read_h2 : read_h1)(watch, &rest);
    watch->started = true;
    watch->taken = written->size - rest.size;
}

void watch_fini(struct watch *watch)
{
    for (size_t i = 0; i <= watch->count; i++) {
        buf_fini(&watch->messages[i].head);
        buf_fini(&watch->messages[i].body);
    }
    if (watch->inflater)
        nghttp2_hd_inflate_del(watch->inflater);
}
