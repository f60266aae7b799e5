#include "mcp/content.h"

#include "base/mem.h"
#include "base/text.h"

#define CHARACTER_MAX 4

void excerpt_add(void *arg, uint64_t offset, const void *data, size_t size)
{
    struct excerpt *excerpt = arg;

    buf_append(&excerpt->head, data, MIN(size, excerpt->room - excerpt->head.size));
    buf_append(&excerpt->tail, data, size);
    buf_keep_last(&excerpt->tail, excerpt->room);
    excerpt->size += size;
}

static bool continues(uint8_t byte)
{
    return (byte & 0xc0) == 0x80;
}

size_t content_whole(const uint8_t *data, size_t size)
{
    for (size_t back = 1; back < CHARACTER_MAX && back <= size; back++) {
        const uint8_t *last = data + size - back;

        if (!continues(*last))
            return *last < 0xc0 || text_is_utf8(last, back) ? size : size - back;
    }
    return size;
}

void excerpt_show(const struct excerpt *excerpt, size_t budget, struct buf *out)
{
    const uint8_t *end;
    size_t head, tail = budget / 2;

    if (excerpt->size <= budget) {
        buf_append(out, excerpt->head.data, excerpt->head.size);
        return;
    }
    end = excerpt->tail.data + excerpt->tail.size;
    head = content_whole(excerpt->head.data, budget - tail);
    for (int i = 1; i < CHARACTER_MAX && tail > 0 && continues(*(end - tail)); i++)
        tail--;
    buf_append(out, excerpt->head.data, head);
    buf_printf(out, "\n[%ju bytes left out]\n", excerpt->size - head - tail);
    buf_append(out, end - tail, tail);
}

void excerpt_fini(struct excerpt *excerpt)
{
    buf_fini(&excerpt->head);
    buf_fini(&excerpt->tail);
}

bool content_is_text(const void *data, size_t size)
{
    return size == 0 || (text_is_utf8(data, size) && !memchr(data, '\0', size));
}

json_t *content_string(const void *data, size_t size)
{
    auto_free char *text = mem_zalloc(size + 1);

    for (size_t i = 0; i < size; i++)
        text[i] = (char)(((const char *)data)[i] ?: '?');
    text_repair(text);
    return mem_check(json_stringn(text, size));
}

const char *content_text_of(const json_t *value)
{
    const char *text = json_string_value(value);

    return text && strlen(text) == json_string_length(value) ? text : NULL;
}
