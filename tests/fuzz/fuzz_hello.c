/*
 * The name that the gate reads from a ClientHello must be the one that a server would, however the
 * hello is cut into records and into reads.
 *
 *     'r' CUTS BYTES     as they are
 *     'e' CUTS PARTS     a hello with these extensions, each a type and its contents. The type 's'
 *                        is a well-formed list of one name.
 */
#include "fuzz.h"

#include "gate/hello.h"

#define RECORD_MAX (16 * KiB)
#define RECORD_HANDSHAKE "\x16\x03\x01"

static size_t take_number(struct input *input, size_t width)
{
    size_t number = 0;

    require(input->size >= width);
    while (width-- > 0)
        number = number << 8 | input_byte(input);
    return number;
}

static struct input take_vector(struct input *input, size_t width)
{
    size_t size = take_number(input, width);

    require(size <= input->size);
    return input_take(input, size);
}

static void put_number(struct buf *out, size_t number, size_t width)
{
    while (width-- > 0)
        buf_append(out, &(uint8_t){(uint8_t)(number >> 8 * width)}, 1);
}

static void put_vector(struct buf *out, struct input contents, size_t width)
{
    put_number(out, contents.size, width);
    buf_append(out, contents.data, contents.size);
}

static void put_records(struct buf *out, struct input message, struct cuts cuts)
{
    while (message.size > 0) {
        size_t size = cuts_next(&cuts);

        buf_append(out, RECORD_HANDSHAKE, 3);
        put_vector(out, input_take(&message, MIN(size, RECORD_MAX)), 2);
    }
}

static void compose(struct buf *message, struct input input)
{
    static const uint8_t start[41] = {3, 3, [35] = 0, 2, 0x13, 1, 1, 0};
    auto_buf struct buf extensions = {0}, body = {0};

    while (input.size > 0) {
        struct input part = input_part(&input);
        uint8_t type = input_byte(&part);

        put_number(&extensions, type == 's' ? 0 : type, 2);
        if (type == 's') {
            put_number(&extensions, part.size + 5, 2);
            put_number(&extensions, (part.size + 3) << 8, 3);
        }
        put_vector(&extensions, part, 2);
    }
    buf_append(&body, start, sizeof start);
    put_vector(&body, input_of(&extensions), 2);
    put_number(message, 1, 1);
    put_vector(message, input_of(&body), 3);
}

/* A second reader, for which anything that is not plain is a failure. */
static void read_name(struct input message, char name[NAME_SIZE])
{
    struct input body, extensions;
    unsigned found = 0;

    name[0] = '\0';
    require(take_number(&message, 1) == 1);
    body = take_vector(&message, 3);
    require(message.size == 0);
    input_take(&body, 34);
    take_vector(&body, 1);
    take_vector(&body, 2);
    take_vector(&body, 1);
    extensions = body.size > 0 ? take_vector(&body, 2) : body;
    while (extensions.size > 0) {
        size_t type = take_number(&extensions, 2);
        struct input contents = take_vector(&extensions, 2), list, given;

        if (type != 0)
            continue;
        list = take_vector(&contents, 2);
        require(take_number(&list, 1) == 0);
        given = take_vector(&list, 2);
        require(list.size == 0 && contents.size == 0 && ++found == 1);
        if (!name_normalize((const char *)given.data, given.size, name))
            name[0] = '\0';
    }
}

static enum hello_status parse(struct input bytes, size_t size, struct hello *hello)
{
    auto_free uint8_t *data = input_copy((struct input){bytes.data, size});

    return hello_parse(data, size, hello);
}

static void check_whole(struct input bytes, const struct hello *hello, struct cuts cuts)
{
    struct input records = {bytes.data, hello->size};
    auto_buf struct buf message = {0}, recut = {0};
    char name[NAME_SIZE];
    struct hello again;

    require(hello->size <= MIN(bytes.size, HELLO_MAX));
    while (records.size > 0) {
        size_t type = take_number(&records, 3) >> 16;
        struct input fragment = take_vector(&records, 2);

        require(type == (uint8_t)RECORD_HANDSHAKE[0]);
        buf_append(&message, fragment.data, fragment.size);
    }
    read_name(input_of(&message), name);
    require(text_equal(name, hello->name));
    require(parse(bytes, hello->size - 1, &again) == HELLO_PARTIAL);

    /* OpenSSL may refuse records that are too small, but must not read them differently. */
    put_records(&recut, input_of(&message), cuts);
    if (parse(input_of(&recut), recut.size, &again) == HELLO_WHOLE)
        require(text_equal(again.name, name) && again.size == recut.size);
}

static bool judge(struct input bytes, struct cuts cuts)
{
    struct hello hello, early;
    enum hello_status status = parse(bytes, bytes.size, &hello);

    require(status == HELLO_WHOLE || !hello.name[0]);
    require(status != HELLO_PARTIAL || bytes.size < HELLO_MAX);
    for (size_t size = 0, i = 0; i < ARRAY_SIZE(cuts.sizes); i++) {
        size_t more = cuts_next(&cuts);
        enum hello_status so_far;

        if (more >= bytes.size - size)
            break;
        so_far = parse(bytes, size += more, &early);
        require(so_far == HELLO_PARTIAL ||
                (so_far == status && text_equal(early.name, hello.name)));
    }
    if (status == HELLO_WHOLE)
        check_whole(bytes, &hello, cuts);
    if (bytes.size >= HELLO_ANSWER_SIZE)
        require(!hello_is_retry(bytes.data) || hello_interlude_size(bytes.data) == 0);
    return status == HELLO_WHOLE && hello.name[0];
}

bool fuzz_hello(struct input input)
{
    bool is_raw = input_byte(&input) != 'e';
    struct cuts cuts = input_cuts(&input);
    auto_buf struct buf message = {0}, records = {0};

    if (is_raw)
        return judge(input, cuts);
    compose(&message, input);
    put_records(&records, input_of(&message), (struct cuts){0});
    return judge(input_of(&records), cuts);
}
