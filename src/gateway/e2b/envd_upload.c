/*
 * POST /files: one file as it is or in gzip, or any number as the parts of a form. Each goes to the
 * guest as it arrives, and appears there whole or not at all.
 */
#include "gateway/e2b/routes.h"

#include "base/gunzip.h"
#include "base/mem.h"
#include "base/text.h"
#include "gateway/e2b/path.h"
#include "gateway/http/multipart.h"

#define UPLOAD_FILES_MAX 1024
#define METADATA_PREFIX "X-Metadata-"

struct upload {
    const char *given_path; /* in the query */
    bool is_form, is_gzip;
    struct multipart form;
    struct gunzip gunzip;
    json_t *written;

    const char *path;
    uint32_t stream; /* while there is more to send of that */
};

/* Each sends what there is room for, and returns 1 at the end of the file, 0 before it, or -1. */

static int send_plain(struct errand *errand, struct upload *upload, struct error *err)
{
    struct exchange *exchange = errand->exchange;
    const struct buf *in = &exchange->request.body;
    bool is_last = exchange_has_all(exchange);
    size_t size = upload->is_form ? multipart_data(&upload->form, in, &is_last) : in->size;
    size_t taken = hutch_upload_write(errand->hutch, upload->stream, in->data, size);

    exchange_consume(exchange, taken);
    if (!is_last && exchange_has_all(exchange))
        return error_set(err, HUTCH_ERR_INVALID_ARGUMENT, "the form is cut short");
    return is_last && taken == size;
}

static int send_gzip(struct errand *errand, struct upload *upload, struct error *err)
{
    struct exchange *exchange = errand->exchange;
    const struct buf *in = &exchange->request.body;
    uint8_t block[64 * KiB];
    ssize_t made;

    do {
        size_t room = hutch_upload_room(errand->hutch, upload->stream);

        if (room == 0)
            return 0;
        upload->gunzip.stream.next_in = in->data;
        upload->gunzip.stream.avail_in = (uInt)in->size;
        made = gunzip_run(&upload->gunzip, block, MIN(room, sizeof block), err);
        if (made < 0)
            return error_wrap(err, "the file");
        exchange_consume(exchange, in->size - upload->gunzip.stream.avail_in);
        hutch_upload_write(errand->hutch, upload->stream, block, (size_t)made);
    } while (made > 0);
    if (exchange_has_all(exchange) && !upload->gunzip.whole)
        return error_set(err, HUTCH_ERR_INVALID_ARGUMENT, "the file's gzip data is cut short");
    return exchange_has_all(exchange);
}

static void advance(struct errand *errand);

static void on_room(void *arg, uint32_t stream)
{
    advance(arg);
}

static void on_written(void *arg, const struct hutch_error *error, const struct hutch_file *file)
{
    struct errand *errand = arg;
    struct upload *upload = errand->state;

    if (upload->stream && !error)
        errand_refuse(errand, FAULT_INTERNAL, "the guest did not wait for all of the file");
    if (errand_has_failed(errand, error))
        return;
    json_array_append_new(upload->written,
                          json_pack("{s:o, s:s, s:o}", "name",
                                    json_text(strrchr(upload->path, '/') + 1), "type", "file",
                                    "path", json_text(upload->path)));
    advance(errand);
}

static void write_file(struct errand *errand, const char *path)
{
    struct upload *upload = errand->state;
    struct hutch_file_write_params params = {errand->sandbox, path, errand->user};

    if (!errand_weigh(errand, errand->weight + 2 * strlen(path) + KiB))
        return;
    upload->path = path;
    params.stream = upload->stream = hutch_upload_open(errand->hutch, on_room, errand);
    errand_await(errand, hutch_file_write_async(errand->hutch, &params, on_written, errand));
}

static void open_part(struct errand *errand, struct upload *upload)
{
    size_t count = json_array_size(upload->written);
    auto_free char *filename = NULL;
    struct error err;
    ssize_t size = multipart_open(&upload->form, &errand->exchange->request.body, &filename, &err);

    if (size < 0) {
        errand_fail(errand, err.code, err.message);
        return;
    }
    exchange_consume(errand->exchange, (size_t)size);
    if (size == 0 && exchange_has_all(errand->exchange))
        errand_refuse(errand, FAULT_INVALID, "the form is cut short");
    else if (filename && upload->given_path && count > 0)
        errand_refuse(errand, FAULT_INVALID, "with a 'path', the form may have only one file");
    else if (filename && count == UPLOAD_FILES_MAX)
        errand_refuse(errand, FAULT_TOO_LARGE, "a form may have at most %d files",
                      UPLOAD_FILES_MAX);
    else if (filename)
        path_resolve(errand, upload->given_path ?: filename, write_file);
}

static void advance(struct errand *errand)
{
    struct upload *upload = errand->state;
    struct error err;
    int sent;

    if (errand_is_over(errand))
        return;
    if (upload->stream) {
        sent = (upload->is_gzip ? send_gzip : send_plain)(errand, upload, &err);
        if (sent < 0)
            errand_fail(errand, err.code, err.message);
        if (sent > 0) {
            hutch_upload_end(errand->hutch, upload->stream);
            upload->stream = 0;
        }
    }
    if (!errand->call && upload->is_form && !upload->form.has_ended)
        open_part(errand, upload);
    if (errand->call || (upload->is_form && !upload->form.has_ended))
        return;
    exchange_consume(errand->exchange, errand->exchange->request.body.size);
    if (exchange_has_all(errand->exchange))
        errand_reply(errand, 200, json_incref(upload->written));
}

static void on_free(struct errand *errand)
{
    struct upload *upload = errand->state;

    gunzip_fini(&upload->gunzip);
    json_decref(upload->written);
}

static bool read_head(struct errand *errand, struct upload *upload)
{
    const struct message *request = &errand->exchange->request;
    const char *coding = errand_header(errand, "Content-Encoding") ?: "identity";
    struct error err;

    upload->given_path = url_query_get(&errand->query, "path");
    upload->is_form = message_is(request, "multipart/form-data");
    upload->is_gzip = !upload->is_form && text_equal(coding, "gzip");
    for (struct header header = {0}; message_next(request, &header);) {
        if (strncasecmp(header.name, METADATA_PREFIX, strlen(METADATA_PREFIX)) == 0)
            return errand_refuse(errand, FAULT_LACKING, "hutch keeps no metadata of files");
    }
    if (!upload->is_gzip && !text_equal(coding, "identity"))
        return errand_refuse(errand, FAULT_LACKING, "only a file by itself may be in gzip");
    if (!upload->is_form)
        return upload->given_path || errand_refuse(errand, FAULT_INVALID, "'path' is missing");
    return multipart_init(&upload->form, errand_header(errand, "Content-Type"), &err) == 0 ||
           errand_refuse(errand, FAULT_INVALID, "%s", err.message);
}

void envd_upload(struct errand *errand)
{
    struct upload *upload = errand_new_state(errand, struct upload);

    upload->written = json_array();
    errand->on_free = on_free;
    if (!fields_check_query(errand, FILES_KEYS) || !read_head(errand, upload))
        return;
    errand->on_body = advance;
    if (upload->is_form)
        advance(errand);
    else
        path_resolve(errand, upload->given_path, write_file);
}
