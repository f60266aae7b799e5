#include "gateway/http/message.h"

#include <string.h>

static struct message *message_of(llhttp_t *parser)
{
    return container_of(parser, struct message, parser);
}

/* Trailers come this way too, and are dropped. */
static int on_text(llhttp_t *parser, const char *data, size_t size)
{
    struct message *message = message_of(parser);

    if (message->stage == MESSAGE_IN_HEAD)
        buf_append(&message->head, data, size);
    return HPE_OK;
}

static int on_text_end(llhttp_t *parser)
{
    return on_text(parser, "", 1);
}

/* llhttp leaves the blanks that follow a value. */
static int on_value_end(llhttp_t *parser)
{
    struct buf *head = &message_of(parser)->head;

    while (head->data[head->size - 1] == ' ' || head->data[head->size - 1] == '\t')
        head->size--;
    return on_text_end(parser);
}

static int on_head_end(llhttp_t *parser)
{
    struct message *message = message_of(parser);
    bool has_coding = parser->flags & F_TRANSFER_ENCODING;

    if (parser->http_major != 1 || has_coding != !!(parser->flags & F_CHUNKED))
        return -1;
    message->stage = MESSAGE_IN_BODY;
    message->keep_alive = parser->http_minor > 0 && llhttp_should_keep_alive(parser);
    if (parser->type == HTTP_RESPONSE)
        return message->bodiless || parser->status_code < 200 || parser->status_code == 204 ||
               parser->status_code == 304;
    return 0;
}

static int on_body(llhttp_t *parser, const char *data, size_t size)
{
    buf_append(&message_of(parser)->body, data, size);
    return HPE_OK;
}

static int on_end(llhttp_t *parser)
{
    message_of(parser)->stage = MESSAGE_WHOLE;
    return HPE_PAUSED;
}

void message_reset(struct message *message, llhttp_type_t type)
{
    static const llhttp_settings_t hooks = {
        .on_url = on_text,
        .on_url_complete = on_text_end,
        .on_header_field = on_text,
        .on_header_field_complete = on_text_end,
        .on_header_value = on_text,
        .on_header_value_complete = on_value_end,
        .on_headers_complete = on_head_end,
        .on_body = on_body,
        .on_message_complete = on_end,
    };

    message_fini(message);
    *message = (struct message){0};
    llhttp_init(&message->parser, type, &hooks);
    if (type == HTTP_RESPONSE)
        on_text_end(&message->parser); /* it has no target */
}

void message_fini(struct message *message)
{
    buf_fini(&message->head);
    buf_fini(&message->body);
}

int message_read(struct message *message, struct buf *in, struct error *err)
{
    while (in->size > 0 && message->stage != MESSAGE_WHOLE) {
        const char *start = (const char *)in->data;
        bool in_head = message->stage == MESSAGE_IN_HEAD;
        size_t size = in_head ? MIN(in->size, MESSAGE_HEAD_MAX - message->head_size) : in->size;
        llhttp_errno_t code = llhttp_execute(&message->parser, start, size);

        if (code == HPE_PAUSED)
            size = (size_t)(llhttp_get_error_pos(&message->parser) - start);
        else if (code != HPE_OK)
            return error_set(err, HUTCH_ERR_INVALID_ARGUMENT, "this is not well-formed HTTP/1: %s",
                             llhttp_get_error_reason(&message->parser));
        buf_consume(in, size);
        message->head_size += in_head ? size : 0;
        if (message->stage == MESSAGE_IN_HEAD && message->head_size == MESSAGE_HEAD_MAX)
            return error_set(err, HUTCH_ERR_TOO_LARGE, "the head is over %llu KiB",
                             MESSAGE_HEAD_MAX / KiB);
    }
    return 0;
}

int message_read_end(struct message *message, struct error *err)
{
    if (message->stage == MESSAGE_IN_BODY)
        llhttp_finish(&message->parser);
    if (message->stage != MESSAGE_WHOLE)
        return error_set(err, HUTCH_ERR_INVALID_ARGUMENT, "the message was cut off");
    return 0;
}

const char *message_method(const struct message *message)
{
    return llhttp_method_name(message->parser.method);
}

const char *message_target(const struct message *message)
{
    return (const char *)message->head.data;
}

static const char *after(const char *text)
{
    return text + strlen(text) + 1;
}

bool message_next(const struct message *message, struct header *header)
{
    header->name = after(header->value ?: message_target(message));
    if (header->name == message_target(message) + message->head.size)
        return false;
    header->value = after(header->name);
    return true;
}

const char *message_header(const struct message *message, const char *name)
{
    for (struct header header = {0}; message_next(message, &header);) {
        if (strcasecmp(header.name, name) == 0)
            return header.value;
    }
    return NULL;
}

static bool is_word(const char *text, size_t size, const char *word)
{
    return size == strlen(word) && strncasecmp(text, word, size) == 0;
}

bool message_is(const struct message *message, const char *media_type)
{
    const char *value = message_header(message, "Content-Type") ?: "";

    return is_word(value, strcspn(value, "; \t"), media_type);
}

static bool lists(const char *list, const char *word)
{
    for (size_t size; *(list += strspn(list, ", \t")); list += size) {
        size = strcspn(list, ", \t");
        if (is_word(list, size, word))
            return true;
    }
    return false;
}

void message_copy_headers(const struct message *message, const char *skip, struct buf *out)
{
    static const char own[] = "Connection, Content-Length, Expect, Keep-Alive, Proxy-Connection, "
                              "TE, Trailer, Transfer-Encoding, Upgrade";

    for (struct header header = {0}; message_next(message, &header);) {
        if (!lists(own, header.name) && !lists(skip, header.name))
            buf_printf(out, "%s: %s\r\n", header.name, header.value);
    }
}
