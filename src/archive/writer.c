#include "archive/writer.h"

#include "archive/head.h"
#include "base/fs.h"
#include "base/mem.h"
#include "rpc/encode.h"
#include "rpc/value.h"

#include <endian.h>
#include <fcntl.h>
#include <zstd.h>

static void compress(struct archive_writer *writer, const void *data, size_t size,
                     ZSTD_EndDirective directive)
{
    ZSTD_inBuffer in = {data, size};
    size_t unflushed;

    do {
        ZSTD_outBuffer out = {buf_reserve(&writer->out, ZSTD_BLOCKSIZE_MAX), ZSTD_BLOCKSIZE_MAX};

        /* It fails only for want of memory. */
        unflushed = ZSTD_compressStream2(writer->zstd, &out, &in, directive);
        if (ZSTD_isError(unflushed))
            abort();
        writer->out.size += out.pos;
    } while (in.pos < size || (directive == ZSTD_e_end && unflushed));
}

static void put(struct archive_writer *writer, const void *data, size_t size)
{
    digest_add(writer->digest, data, size);
    compress(writer, data, size, ZSTD_e_continue);
}

static void put_signature(struct archive_writer *writer, const char *part)
{
    uint8_t signature[ARCHIVE_SIGNATURE_SIZE];
    char digest[DIGEST_SIZE];

    digest_end(writer->digest, digest);
    writer->digest = digest_begin();
    archive_key_sign(&writer->key, part, digest, signature);
    put(writer, signature, sizeof signature);
}

static void put_extent(struct archive_writer *writer, uint64_t offset, const void *data,
                       size_t size)
{
    put(writer, &(struct archive_extent){htole64(offset), htole64(size)},
        sizeof(struct archive_extent));
    put(writer, data, size);
}

int archive_writer_begin(struct archive_writer *writer, const struct stored_snapshot_row *row,
                         const char *folder, const char *state_dir, struct error *err)
{
    struct archive_preamble preamble;
    auto_buf struct buf head = {0};

    writer->folder = folder;
    writer->head = archive_head_describe(row, folder, err);
    if (!writer->head || archive_key_open(&writer->key, state_dir, err) < 0)
        return -1;
    writer->digest = digest_begin();
    writer->zstd = mem_check(ZSTD_createCCtx());
    ZSTD_CCtx_setParameter(writer->zstd, ZSTD_c_checksumFlag, 1);

    rpc_encode(&head, &rpc_type_archive_head, writer->head);
    memcpy(preamble.magic, ARCHIVE_MAGIC, sizeof preamble.magic);
    memcpy(preamble.key, writer->key.public, sizeof preamble.key);
    preamble.head_size = htole32((uint32_t)head.size);
    put(writer, &preamble, sizeof preamble);
    put(writer, head.data, head.size);
    put_signature(writer, "head");
    return 0;
}

/* Each run of blocks that are not all zeros. */
static void put_runs(struct archive_writer *writer, const uint8_t *data, size_t size)
{
    for (size_t start = 0, end; start < size; start = end + ARCHIVE_BLOCK) {
        for (end = start; end < size && !mem_is_zero(data + end, MIN(ARCHIVE_BLOCK, size - end));)
            end = MIN(end + ARCHIVE_BLOCK, size);
        if (end > start)
            put_extent(writer, writer->offset + start, data + start, end - start);
    }
}

static int put_more(struct archive_writer *writer, uint64_t file_size, struct error *err)
{
    const char *path = fs_path("%s/%s", writer->folder, archive_file_name(writer->file));
    auto_close int fd = open(path, O_RDONLY | O_NOFOLLOW | O_CLOEXEC);
    auto_free uint8_t *data = mem_resize(NULL, ARCHIVE_EXTENT_MAX, 1);
    bool sparse = writer->file != ARCHIVE_IMAGE;
    off_t start = (off_t)writer->offset;
    ssize_t got;
    size_t size;

    if (fd < 0 || (sparse && (start = lseek(fd, start, SEEK_DATA)) < 0 && errno != ENXIO))
        return error_sys(err, "cannot read %s", path);
    if (start < 0 || (uint64_t)start >= file_size) {
        writer->offset = file_size;
        return 0;
    }
    writer->offset = (uint64_t)start - (uint64_t)start % ARCHIVE_BLOCK;
    size = MIN(file_size - writer->offset, ARCHIVE_EXTENT_MAX);
    got = pread(fd, data, size, (off_t)writer->offset);
    if (got < 0)
        return error_sys(err, "cannot read %s", path);
    if ((size_t)got < size)
        return error_set(err, HUTCH_ERR_CORRUPT, "%s has been cut short", path);

    if (sparse)
        put_runs(writer, data, size);
    else
        put_extent(writer, writer->offset, data, size);
    writer->offset += size;
    return 0;
}

int archive_writer_step(struct archive_writer *writer, struct error *err)
{
    uint64_t size = archive_file_size(writer->head, writer->file);

    if (writer->offset < size)
        return put_more(writer, size, err);
    put_extent(writer, 0, "", 0);
    writer->offset = 0;
    writer->done = ++writer->file == archive_file_count(writer->head);
    if (writer->done) {
        put_signature(writer, "body");
        compress(writer, "", 0, ZSTD_e_end);
    }
    return 0;
}

void archive_writer_fini(struct archive_writer *writer)
{
    if (writer->digest)
        digest_end(writer->digest, (char[DIGEST_SIZE]){0});
    ZSTD_freeCCtx(writer->zstd);
    archive_key_fini(&writer->key);
    rpc_value_free(writer->head);
    buf_fini(&writer->out);
}
