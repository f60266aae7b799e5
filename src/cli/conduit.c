#include "cli/conduit.h"

#include "base/mem.h"

#include <poll.h>

#define BLOCK_SIZE (64 * KiB)

/* A lost connection needs no handling here: it fails the call. */
static void serve(const struct conduit *conduit)
{
    poll(&(struct pollfd){hutch_fd(conduit->hutch), hutch_events(conduit->hutch)}, 1, -1);
    hutch_dispatch(conduit->hutch);
}

uint32_t conduit_upload(struct conduit *conduit)
{
    conduit->uploads = true;
    return conduit->stream = hutch_upload_open(conduit->hutch, NULL, NULL);
}

static void on_data(void *arg, uint64_t offset, const void *data, size_t size)
{
    struct conduit *conduit = arg;

    buf_append(&conduit->arrived, data, size);
    hutch_download_hold(conduit->hutch, conduit->stream,
                        conduit->arrived.size >= HUTCH_STREAM_WINDOW);
}

uint32_t conduit_download(struct conduit *conduit)
{
    return conduit->stream = hutch_download_open(conduit->hutch, on_data, conduit);
}

void conduit_answered(struct conduit *conduit, const struct hutch_error *error)
{
    conduit->call = 0;
    conduit->failed = error != NULL;
    if (error)
        error_format(&conduit->err, error->code, 0, "%s", error->message);
}

static void discard(struct conduit *conduit)
{
    buf_fini(&conduit->lent);
    conduit->lent = conduit->arrived;
    conduit->arrived = (struct buf){0};
    hutch_download_hold(conduit->hutch, conduit->stream, false);
}

static la_ssize_t on_read(struct archive *archive, void *arg, const void **data)
{
    struct conduit *conduit = arg;

    while (conduit->call && conduit->arrived.size == 0)
        serve(conduit);
    discard(conduit);
    *data = conduit->lent.data;
    return ration_take(&conduit->ration, archive,
                       conduit->failed ? -1 : (la_ssize_t)conduit->lent.size);
}

static la_ssize_t on_write(struct archive *archive, void *arg, const void *data, size_t size)
{
    struct conduit *conduit = arg;

    while (conduit->call && hutch_upload_room(conduit->hutch, conduit->stream) == 0)
        serve(conduit);
    if (!conduit->call)
        return -1;
    return (la_ssize_t)hutch_upload_write(conduit->hutch, conduit->stream, data, size);
}

static bool open_writer(struct conduit *conduit)
{
    struct archive *archive = conduit->archive = mem_check(archive_write_new());

    return archive_write_set_format_pax(archive) == ARCHIVE_OK &&
           archive_write_set_options(archive, "hdrcharset=BINARY,xattrheader=SCHILY") ==
               ARCHIVE_OK &&
           archive_write_set_bytes_per_block(archive, BLOCK_SIZE) == ARCHIVE_OK &&
           archive_write_set_bytes_in_last_block(archive, 1) == ARCHIVE_OK &&
           archive_write_open(archive, conduit, NULL, on_write, NULL) == ARCHIVE_OK;
}

static bool open_reader(struct conduit *conduit)
{
    struct archive *archive = conduit->archive = mem_check(archive_read_new());

    return archive_read_support_format_tar(archive) == ARCHIVE_OK &&
           archive_read_open(archive, conduit, NULL, on_read, NULL) == ARCHIVE_OK;
}

static int broken(const struct conduit *conduit, struct error *err)
{
    return error_set(err, HUTCH_ERR_INTERNAL, "the archive is broken: %s",
                     archive_error_string(conduit->archive) ?: "it is cut short");
}

int conduit_open(struct conduit *conduit, uint32_t call, struct error *err)
{
    conduit->call = call;
    if (!call)
        conduit_answered(conduit, hutch_last_error(conduit->hutch));
    return (conduit->uploads ? open_writer : open_reader)(conduit) ? 0 : broken(conduit, err);
}

int conduit_close(struct conduit *conduit, int result, struct error *err)
{
    bool is_cause;

    if (result == 0 && conduit->uploads && archive_write_close(conduit->archive) != ARCHIVE_OK)
        result = broken(conduit, err);
    is_cause = result == 0 || conduit->failed;
    if (result < 0)
        hutch_cancel(conduit->hutch, conduit->call);
    else if (conduit->uploads)
        hutch_upload_end(conduit->hutch, conduit->stream);
    while (conduit->call) {
        discard(conduit);
        serve(conduit);
    }
    /* The call has ended, so the closing mark that this may write goes nowhere. */
    archive_free(take_ptr(conduit->archive));
    buf_fini(&conduit->arrived);
    buf_fini(&conduit->lent);
    if (!is_cause || !conduit->failed)
        return result;
    *err = conduit->err;
    return -1;
}
