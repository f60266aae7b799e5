/* GET /files. The head waits for the first byte, so that a failure to open has its own status. */
#include "gateway/e2b/routes.h"

#include "gateway/e2b/path.h"

/* A signed URL may be opened in a browser, which must not run what a guest wrote. */
static void begin(struct errand *errand, int64_t length)
{
    struct exchange *exchange = errand->exchange;

    if (errand_is_over(errand) || exchange->phase != EXCHANGE_UNANSWERED)
        return;
    exchange_add_header(exchange, "Content-Type", "application/octet-stream");
    exchange_add_header(exchange, "Content-Disposition", "attachment");
    exchange_add_header(exchange, "X-Content-Type-Options", "nosniff");
    exchange_begin(exchange, 200, length);
}

static void on_data(void *arg, uint64_t offset, const void *data, size_t size)
{
    begin(arg, EXCHANGE_CHUNKED);
    errand_write(arg, data, size);
}

static void on_read(void *arg, const struct hutch_error *error,
                    const struct hutch_file_read_result *result)
{
    struct errand *errand = arg;

    if (errand_has_failed(errand, error))
        return;
    begin(errand, 0);
    exchange_finish(errand->exchange);
}

static void read_file(struct errand *errand, const char *path)
{
    struct hutch_file_read_params params = {errand->sandbox, path, errand->user};

    params.stream = errand->downloads[0] = hutch_download_open(errand->hutch, on_data, errand);
    errand_await(errand, hutch_file_read_async(errand->hutch, &params, on_read, errand));
}

void envd_download(struct errand *errand)
{
    if (fields_check_query(errand, FILES_KEYS))
        path_resolve(errand, url_query_get(&errand->query, "path"), read_file);
}
