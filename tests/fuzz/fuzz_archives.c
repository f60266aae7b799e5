/*
 *     's' ...         a snapshot's: see archive_snapshot.c
 *     'l' ENTRIES     an image's layers, with a part '/' between them
 *     'f' FLAGS ENTRIES    a folder, as `hutch cp` gets it from a guest
 *
 * An entry is tar's letter for its type, then "PATH\nLINK\nCONTENTS". For a pax header ('x' or 'g')
 * each line of the contents is a record. One that starts with '=' is raw, but for its checksums.
 */
#include "archives.h"

#include <tar.h>

#define BLOCK 512

struct tar_header {
    char name[100], mode[8], uid[8], gid[8], size[12], modified[12], checksum[8], type, link[100];
    char magic[8], user[32], group[32], major[8], minor[8], prefix[167];
};

static void pad(struct buf *out, size_t size)
{
    memset(buf_reserve(out, size + 1), 0, size);
    out->size += size;
}

static void seal(uint8_t *block)
{
    struct tar_header *header = (struct tar_header *)block;
    unsigned sum = 0;

    if (memcmp(header->magic, TMAGIC, strlen(TMAGIC)) != 0)
        return;
    memset(header->checksum, ' ', sizeof header->checksum);
    for (size_t i = 0; i < BLOCK; i++)
        sum += block[i];
    snprintf(header->checksum, sizeof header->checksum, "%06o", sum);
}

static void put_entry(struct buf *out, char type, struct input part)
{
    struct input path = input_line(&part), link = input_line(&part);
    struct tar_header header = {.mode = "0006755", .type = type, .magic = TMAGIC "\0" TVERSION};
    auto_buf struct buf contents = {0};

    while ((type == 'x' || type == 'g') && part.size > 0) {
        struct input record = input_line(&part);

        buf_printf(&contents, "%05zu ", record.size + 7);
        buf_append(&contents, record.data, record.size);
        buf_printf(&contents, "\n");
    }
    buf_append(&contents, part.data, part.size);
    memcpy(header.name, path.data, MIN(path.size, sizeof header.name));
    memcpy(header.link, link.data, MIN(link.size, sizeof header.link));
    snprintf(header.size, sizeof header.size, "%011zo", contents.size);
    buf_append(out, &header, sizeof header);
    buf_append(out, contents.data, contents.size);
    pad(out, -contents.size % BLOCK);
}

void tar_compose(struct buf *out, struct input *input)
{
    bool is_raw = false;

    while (input->size > 0) {
        struct input part = input_part(input);
        char type = (char)input_byte(&part);

        if (type == '/')
            break;
        is_raw = type == '=';
        if (is_raw)
            buf_append(out, part.data, part.size);
        else
            put_entry(out, type, part);
    }
    pad(out, is_raw ? 0 : 2 * BLOCK);
    for (size_t at = 0; at + BLOCK <= out->size; at += BLOCK)
        seal(out->data + at);
}

bool fuzz_archives(struct input input)
{
    uint8_t mode = input_byte(&input);

    if (mode == 's')
        return archive_of_snapshot(input);
    return mode == 'f' ? archive_of_folder(input) : archive_of_layers(input);
}
