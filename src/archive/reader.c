#include "archive/reader.h"

#include "archive/head.h"
#include "base/fs.h"
#include "base/mem.h"
#include "base/text.h"
#include "rpc/value.h"

#include <endian.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <zstd.h>

#define WINDOW_LOG_MAX 23 /* 8 MiB, which is enough for `zstd -19` */
#define FRAME_HEADER_MAX 18
#define STEP_SIZE (4 * MiB)

#define refuse(err, ...) error_set(err, HUTCH_ERR_CORRUPT, __VA_ARGS__)

typedef int take_fn(struct archive_reader *reader, struct error *err);
static take_fn take_extent;

static int expect(struct archive_reader *reader, take_fn *take, size_t size)
{
    reader->take = take;
    reader->wanted = size;
    return 0;
}

static void hash(struct archive_reader *reader)
{
    digest_add(reader->digest, reader->piece.data, reader->piece.size);
}

/* The piece ends with the signature. */
static int verify(struct archive_reader *reader, const char *part, struct error *err)
{
    size_t before = reader->piece.size - ARCHIVE_SIGNATURE_SIZE;
    const uint8_t *signature = reader->piece.data + before;
    char digest[DIGEST_SIZE];

    digest_add(reader->digest, reader->piece.data, before);
    digest_end(reader->digest, digest);
    reader->digest = digest_begin();
    digest_add(reader->digest, signature, ARCHIVE_SIGNATURE_SIZE);
    if (!archive_key_verify(reader->signer, part, digest, signature))
        return refuse(err, "the archive's %s does not match its signature", part);
    return 0;
}

/* Files. */

static bool is_kept(const struct archive_reader *reader)
{
    return reader->file <= ARCHIVE_DISK || reader->keeps_memory;
}

static int open_file(struct archive_reader *reader, struct error *err)
{
    const char *path = fs_path("%s/%s", reader->folder, archive_file_name(reader->file));

    if (reader->fd >= 0)
        return 0;
    if (mkdir(reader->folder, 0700) < 0 && errno != EEXIST)
        return error_sys(err, "cannot make %s", reader->folder);
    reader->fd = open(path, O_WRONLY | O_CREAT | O_NOFOLLOW | O_CLOEXEC, 0600);
    return reader->fd < 0 ? error_sys(err, "cannot make %s", path) : 0;
}

static int store(struct archive_reader *reader, struct error *err)
{
    const struct buf *piece = &reader->piece;
    struct statvfs disk;

    if (open_file(reader, err) < 0)
        return -1;
    if (fstatvfs(reader->fd, &disk) < 0)
        return error_sys(err, "cannot measure the free space");
    if (disk.f_bavail * disk.f_frsize < reader->reserve_bytes + piece->size)
        return error_set(err, error_sys_code(ENOSPC),
                         "the state folder is down to its reserve (capacity.disk_reserve)");
    return fs_write_at(reader->fd, piece->data, piece->size, (off_t)reader->offset, err);
}

static int finish_file(struct archive_reader *reader, struct error *err)
{
    if (open_file(reader, err) < 0)
        return -1;
    if (ftruncate(reader->fd, (off_t)archive_file_size(reader->head, reader->file)) < 0 ||
        fchmod(reader->fd, 0444) < 0 || close(take_fd(&reader->fd)) < 0)
        return error_sys(err, "cannot write its %s", archive_file_name(reader->file));
    return 0;
}

static int check_image(struct archive_reader *reader, struct error *err)
{
    char digest[DIGEST_SIZE];

    digest_end(take_ptr(reader->image_digest), digest);
    if (reader->offset != reader->head->image_size ||
        !text_equal(digest, reader->head->image_digest))
        return refuse(err, "the archive's image does not match its digest");
    return 0;
}

/* The pieces, from the last to the first. */

static int take_signature(struct archive_reader *reader, struct error *err)
{
    return verify(reader, "body", err) ?: expect(reader, NULL, 1);
}

static int end_file(struct archive_reader *reader, struct error *err)
{
    if ((reader->file == ARCHIVE_IMAGE && check_image(reader, err) < 0) ||
        (is_kept(reader) && finish_file(reader, err) < 0))
        return -1;
    reader->offset = 0;
    if (++reader->file == archive_file_count(reader->head))
        return expect(reader, take_signature, ARCHIVE_SIGNATURE_SIZE);
    return expect(reader, take_extent, sizeof(struct archive_extent));
}

static int take_data(struct archive_reader *reader, struct error *err)
{
    const struct buf *piece = &reader->piece;

    hash(reader);
    if (reader->file == ARCHIVE_IMAGE)
        digest_add(reader->image_digest, piece->data, piece->size);
    if (is_kept(reader) && !mem_is_zero(piece->data, piece->size) && store(reader, err) < 0)
        return -1;
    reader->offset += piece->size;
    return expect(reader, take_extent, sizeof(struct archive_extent));
}

/* Extents only go forward, so no more can come out of an archive than its head has declared. */
static int take_extent(struct archive_reader *reader, struct error *err)
{
    uint64_t limit = archive_file_size(reader->head, reader->file), offset, size;
    struct archive_extent extent;

    hash(reader);
    memcpy(&extent, reader->piece.data, sizeof extent);
    offset = le64toh(extent.offset);
    size = le64toh(extent.size);
    if (size == 0)
        return end_file(reader, err);
    if (offset < reader->offset || offset % ARCHIVE_BLOCK || offset > limit ||
        size > MIN(limit - offset, ARCHIVE_EXTENT_MAX) ||
        (reader->file == ARCHIVE_IMAGE && offset != reader->offset))
        return refuse(err, "a part of the archive's %s is out of place",
                      archive_file_name(reader->file));
    reader->offset = offset;
    return expect(reader, take_data, size);
}

static int take_head(struct archive_reader *reader, struct error *err)
{
    if (verify(reader, "head", err) < 0)
        return -1;
    reader->head =
        archive_head_parse(reader->piece.data, reader->piece.size - ARCHIVE_SIGNATURE_SIZE, err);
    return reader->head ? expect(reader, take_extent, sizeof(struct archive_extent)) : -1;
}

static int take_preamble(struct archive_reader *reader, struct error *err)
{
    struct archive_preamble preamble;

    hash(reader);
    memcpy(&preamble, reader->piece.data, sizeof preamble);
    if (memcmp(preamble.magic, ARCHIVE_MAGIC, sizeof preamble.magic) != 0)
        return refuse(err, "this is no archive of a snapshot, or is from a later hutch");
    if (le32toh(preamble.head_size) > ARCHIVE_HEAD_MAX)
        return refuse(err, "the archive's description is too large");
    memcpy(reader->signer, preamble.key, sizeof reader->signer);
    return expect(reader, take_head, le32toh(preamble.head_size) + ARCHIVE_SIGNATURE_SIZE);
}

/*
 * Decompresses towards the piece that is wanted, and never beyond it.
 *
 * If a frame's header is bad and the input begins with an old magic number, libzstd turns to its
 * decoders for the formats before 1.0, which heed no limit. So it gets headers a byte at a time.
 */
static int fill(struct archive_reader *reader, ZSTD_inBuffer *in, struct error *err)
{
    size_t missing = reader->wanted - reader->piece.size;
    size_t end = reader->into_frame < FRAME_HEADER_MAX ? MIN(in->pos + 1, in->size) : in->size;
    ZSTD_inBuffer part = {in->src, end, in->pos};
    ZSTD_outBuffer out = {buf_reserve(&reader->piece, missing), missing};
    size_t hint = ZSTD_decompressStream(reader->zstd, &out, &part);

    if (ZSTD_isError(hint))
        return refuse(err, "the archive cannot be decompressed: %s", ZSTD_getErrorName(hint));
    reader->into_frame = hint == 0 ? 0 : reader->into_frame + part.pos - in->pos;
    in->pos = part.pos;
    reader->piece.size += out.pos;
    reader->starved = in->pos == in->size && (out.pos < missing || hint == 0);
    return 0;
}

static int advance(struct archive_reader *reader, ZSTD_inBuffer *in, struct error *err)
{
    for (size_t taken = 0; taken < STEP_SIZE && (!reader->head || reader->folder);) {
        if (fill(reader, in, err) < 0)
            return -1;
        if (reader->piece.size == reader->wanted) {
            if (!reader->take)
                return refuse(err, "the archive goes on after its end");
            if (reader->take(reader, err) < 0)
                return -1;
            taken += MAX(reader->piece.size, ARCHIVE_BLOCK);
            reader->piece.size = 0;
        }
        if (reader->starved)
            break;
    }
    return 0;
}

int archive_reader_step(struct archive_reader *reader, struct error *err)
{
    ZSTD_inBuffer in = {reader->in.data, reader->in.size};
    int result = advance(reader, &in, err);

    buf_consume(&reader->in, in.pos);
    fd_close(&reader->fd);
    return result;
}

int archive_reader_end(const struct archive_reader *reader, struct error *err)
{
    return reader->take || reader->into_frame ? refuse(err, "the archive is cut short") : 0;
}

void archive_reader_init(struct archive_reader *reader)
{
    *reader = (struct archive_reader){
        .starved = true,
        .zstd = mem_check(ZSTD_createDCtx()),
        .digest = digest_begin(),
        .image_digest = digest_begin(),
        .fd = -1,
    };
    ZSTD_DCtx_setParameter(reader->zstd, ZSTD_d_windowLogMax, WINDOW_LOG_MAX);
    expect(reader, take_preamble, sizeof(struct archive_preamble));
}

void archive_reader_fini(struct archive_reader *reader)
{
    char unused[DIGEST_SIZE];

    digest_end(reader->digest, unused);
    if (reader->image_digest)
        digest_end(reader->image_digest, unused);
    ZSTD_freeDCtx(reader->zstd);
    rpc_value_free(reader->head);
    buf_fini(&reader->in);
    buf_fini(&reader->piece);
}
