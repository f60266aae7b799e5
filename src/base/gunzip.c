#include "base/gunzip.h"

#define GZIP_WINDOW (MAX_WBITS + 16)

ssize_t gunzip_run(struct gunzip *gunzip, void *out, size_t size, struct error *err)
{
    z_stream *stream = &gunzip->stream;

    if (!gunzip->started && inflateInit2(stream, GZIP_WINDOW) != Z_OK)
        abort();
    gunzip->started = true;
    stream->next_out = out;
    stream->avail_out = (uInt)size;

    do {
        int status;

        /* A file may be several members, and be padded with zeros. */
        for (; gunzip->whole && stream->avail_in > 0 && *stream->next_in == 0; stream->avail_in--)
            stream->next_in++;
        if (gunzip->whole && stream->avail_in == 0)
            break;
        status = inflate(stream, Z_NO_FLUSH);
        if (status != Z_OK && status != Z_STREAM_END && status != Z_BUF_ERROR)
            return error_set(err, HUTCH_ERR_INVALID_ARGUMENT, "its gzip data is damaged (%s)",
                             stream->msg ?: zError(status));
        gunzip->whole = status == Z_STREAM_END && inflateReset(stream) == Z_OK;
    } while (stream->avail_in > 0 && stream->avail_out > 0);
    return (ssize_t)(size - stream->avail_out);
}

void gunzip_fini(struct gunzip *gunzip)
{
    if (gunzip->started)
        inflateEnd(&gunzip->stream);
}
