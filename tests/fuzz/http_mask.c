/* FRAMING CUTS BODY: masking must not depend on the reads, nor do anything but hide the secret. */
#include "http_watch.h"

#include "gate/mask_body.h"

static bool mask(struct input input, enum mask_framing framing, struct cuts cuts, struct buf *out)
{
    auto_with(mask_body_fini) struct mask_body body = {framing};
    struct needles needles = {0};
    const char *fault = NULL;

    needles_add_value(&needles, SECRET);
    while (input.size > 0 && !fault) {
        struct input piece = input_take(&input, cuts_next(&cuts));
        auto_free uint8_t *data = input_copy(piece);

        fault = mask_body_feed(&body, &needles, data, piece.size, out);
    }
    fault = fault ?: mask_body_end(&body, &needles, out);
    needles_keep(&needles, 0);
    return !fault;
}

/* Takes the head of a frame, and returns the size of its payload. */
static size_t take_head(struct input *rest, enum mask_framing framing)
{
    size_t size = 0, width = 4;

    input_byte(rest);
    if (framing == MASK_WEBSOCKET) {
        size = input_byte(rest);
        width = size == 126 ? 2 : size == 127 ? 8 : 0;
        size = width ? 0 : size;
    }
    while (width-- > 0)
        size = size << 8 | input_byte(rest);
    return size;
}

static void require_clean(struct input text)
{
    auto_buf struct buf decoded = {0};

    require(!input_has(text, SECRET));
    while (text.size > 0) {
        uint8_t byte = input_byte(&text);
        char digits[3] = {0};

        memcpy(digits, text.data, MIN(text.size, 2));
        if (byte == '%' && strspn(digits, "0123456789abcdefABCDEF") == 2) {
            byte = (uint8_t)strtoul(digits, NULL, 16);
            input_take(&text, 2);
        }
        buf_append(&decoded, &byte, 1);
    }
    require(!input_has(input_of(&decoded), SECRET));
}

static void check_messages(struct input rest, enum mask_framing framing)
{
    auto_buf struct buf message = {0};

    while (rest.size > 0) {
        uint8_t flags = framing == MASK_GRPC ? 0x80 : rest.data[0];
        struct input payload = input_take(&rest, take_head(&rest, framing));

        require_clean(payload);
        if (flags & 0x08)
            continue;
        buf_append(&message, payload.data, payload.size);
        if (flags & 0x80 || rest.size == 0) {
            require_clean(input_of(&message));
            message.size = 0;
        }
    }
}

bool http_mask(struct input input)
{
    enum mask_framing framing = input_byte(&input) % 3;
    struct cuts cuts = input_cuts(&input);
    auto_buf struct buf whole = {0}, cut = {0};
    bool accepted = mask(input, framing, (struct cuts){0}, &whole);

    require(mask(input, framing, cuts, &cut) == accepted);
    require_same(&whole, &cut);
    require(accepted ? whole.size == input.size : whole.size <= input.size);
    for (size_t i = 0; i < whole.size; i++)
        require(whole.data[i] == input.data[i] || whole.data[i] == '*');
    if (framing == MASK_UNFRAMED)
        require_clean(input_of(&whole));
    else
        check_messages(input_of(&whole), framing);
    return accepted;
}
