/*
 * FLAGS CUTS SPOT HEAD <|> BODY is signed and compressed, since anyone can do that, and read twice:
 * whole and in pieces. The flags say whether to keep the memory, and what to damage at SPOT.
 */
#include "archives.h"

#include "archive/reader.h"
#include "base/fs.h"

#include <endian.h>
#include <openssl/evp.h>
#include <sys/stat.h>
#include <zstd.h>

enum { KEEPS_MEMORY = 1, FLIP_PLAIN = 2, FLIP_PACKED = 4, TWO_FRAMES = 8, TRUNCATE = 16 };

#define COMPARED_MAX (64 * KiB)

/* Signs all from `start` on, and appends the signature. */
static void sign(struct buf *plain, size_t start, const struct archive_key *key, const char *part)
{
    uint8_t signature[ARCHIVE_SIGNATURE_SIZE];
    char digest[DIGEST_SIZE];

    digest_bytes(plain->data + start, plain->size - start, digest);
    archive_key_sign(key, part, digest, signature);
    buf_append(plain, signature, sizeof signature);
}

static void compose(struct buf *plain, struct input input)
{
    static struct archive_key key;
    struct input head = input_part(&input);
    struct archive_preamble preamble = {.head_size = htole32((uint32_t)head.size)};
    size_t start;

    if (!key.pair) {
        key.pair = EVP_PKEY_new_raw_private_key(EVP_PKEY_ED25519, NULL, key.public, 32);
        require(EVP_PKEY_get_raw_public_key(key.pair, key.public, &(size_t){sizeof key.public}));
    }
    memcpy(preamble.magic, ARCHIVE_MAGIC, sizeof preamble.magic);
    memcpy(preamble.key, key.public, sizeof key.public);
    buf_append(plain, &preamble, sizeof preamble);
    buf_append(plain, head.data, head.size);
    start = plain->size;
    sign(plain, 0, &key, "head");
    buf_append(plain, input.data, input.size);
    sign(plain, start, &key, "body");
}

static void compress(struct buf *packed, struct input plain)
{
    size_t room = ZSTD_compressBound(plain.size);
    size_t size = ZSTD_compress(buf_reserve(packed, room), room, plain.data, plain.size, 1);

    require(!ZSTD_isError(size));
    packed->size += size;
}

static void check_files(const struct archive_reader *reader, struct buf *contents)
{
    for (enum archive_file file = 0; file < archive_file_count(reader->head); file++) {
        const char *path = fs_path("%s/%s", reader->folder, archive_file_name(file));
        char digest[DIGEST_SIZE];
        struct stat status;

        if (file > ARCHIVE_DISK && !reader->keeps_memory) {
            require(lstat(path, &status) < 0);
            continue;
        }
        require(lstat(path, &status) == 0);
        require((uint64_t)status.st_size == archive_file_size(reader->head, file));
        if ((uint64_t)status.st_size <= COMPARED_MAX)
            assert_ok(fs_read(path, COMPARED_MAX, contents, &failure));
        if (file == ARCHIVE_IMAGE)
            require(digest_file(path, digest, &failure) == 0 &&
                    text_equal(digest, reader->head->image_digest));
    }
}

/* No file may outgrow what the head declared, even in an archive that is then refused. */
static void check_sizes(const struct archive_reader *reader)
{
    for (enum archive_file file = 0; file < archive_file_count(reader->head); file++) {
        struct stat status;

        if (lstat(fs_path("%s/%s", reader->folder, archive_file_name(file)), &status) == 0)
            require((uint64_t)status.st_size <= archive_file_size(reader->head, file));
    }
}

static bool import(struct input packed, struct cuts cuts, bool keeps_memory, struct buf *contents)
{
    const char *folder = fs_path("%s/snapshot", fuzz_scratch);
    auto_with(archive_reader_fini) struct archive_reader reader;
    int result = 0;

    assert_ok(fs_remove(folder, &failure));
    archive_reader_init(&reader);
    reader.keeps_memory = keeps_memory;
    while (result == 0 && (packed.size > 0 || !reader.starved)) {
        struct input piece = input_take(&packed, reader.starved ? cuts_next(&cuts) : 0);

        buf_append(&reader.in, piece.data, piece.size);
        result = archive_reader_step(&reader, &failure);
        require(reader.wanted <= ARCHIVE_HEAD_MAX + ARCHIVE_SIGNATURE_SIZE);
        reader.folder = reader.head ? folder : NULL;
    }
    if (reader.head)
        check_sizes(&reader);
    if (result < 0 || archive_reader_end(&reader, &failure) < 0)
        return false;
    require(reader.head);
    check_files(&reader, contents);
    return true;
}

bool archive_of_snapshot(struct input input)
{
    uint8_t flags = input_byte(&input);
    struct cuts cuts = input_cuts(&input);
    size_t spot = input_byte(&input);
    auto_buf struct buf plain = {0}, packed = {0}, whole = {0}, cut = {0};
    struct input rest;
    bool accepted;

    spot += 256 * (size_t)input_byte(&input);
    compose(&plain, input);
    if (flags & FLIP_PLAIN)
        plain.data[spot % plain.size] ^= 1U << (flags >> 5);
    rest = input_of(&plain);
    if (flags & TWO_FRAMES)
        compress(&packed, input_take(&rest, spot));
    compress(&packed, rest);
    if ((flags & (FLIP_PLAIN | FLIP_PACKED)) == FLIP_PACKED)
        packed.data[spot % packed.size] ^= 1U << (flags >> 5);
    if (flags & TRUNCATE)
        packed.size -= 1 + spot % packed.size;

    accepted = import(input_of(&packed), (struct cuts){0}, flags & KEEPS_MEMORY, &whole);
    require(!accepted || !(flags & FLIP_PLAIN));
    require(import(input_of(&packed), cuts, flags & KEEPS_MEMORY, &cut) == accepted);
    require_same(&whole, &cut);
    return accepted;
}
