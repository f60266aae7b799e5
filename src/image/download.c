#include "image/download.h"

#include "base/clock.h"
#include "base/mem.h"
#include "base/text.h"
#include "image/progress.h"

#include <curl/curl.h>

#define CONNECT_TIMEOUT_S 15L
#define STALL_TIMEOUT_S 30L
#define STALL_BYTES_PER_S 1024L
#define TIMEOUT_S 600L
#define REDIRECTS_MAX 5L
#define REPORT_EVERY_US 2000000

struct transfer {
    struct buf *out;
    size_t limit;
    uint64_t reported_us;
};

static void url_free(CURLU **url)
{
    curl_url_cleanup(*url);
}

static void text_free(char **text)
{
    curl_free(*text);
}

static void curl_close(CURL **curl)
{
    curl_easy_cleanup(*curl);
}

char *download_name(const char *url, struct error *err)
{
    auto_with(url_free) CURLU *parts = mem_check(curl_url());
    auto_with(text_free) char *name = NULL;

    if (curl_url_set(parts, CURLUPART_URL, url, 0) == CURLUE_OK &&
        curl_url_set(parts, CURLUPART_USER, NULL, 0) == CURLUE_OK &&
        curl_url_set(parts, CURLUPART_PASSWORD, NULL, 0) == CURLUE_OK &&
        curl_url_set(parts, CURLUPART_QUERY, NULL, 0) == CURLUE_OK &&
        curl_url_get(parts, CURLUPART_URL, &name, 0) == CURLUE_OK &&
        (text_starts(name, "http://") || text_starts(name, "https://")))
        return mem_strdup(name);
    (void)error_set(err, HUTCH_ERR_INVALID_ARGUMENT, "it is not an http:// or https:// URL");
    return NULL;
}

static size_t on_data(char *data, size_t one, size_t size, void *arg)
{
    struct transfer *transfer = arg;

    if (size > transfer->limit - transfer->out->size)
        return 0;
    buf_append(transfer->out, data, size);
    return size;
}

static int on_progress(void *arg, curl_off_t total, curl_off_t got, curl_off_t to_send,
                       curl_off_t sent)
{
    struct transfer *transfer = arg;

    if (clock_steady_us() - transfer->reported_us < REPORT_EVERY_US)
        return 0;
    transfer->reported_us = clock_steady_us();
    if (total > 0)
        progress_detail("%.1f of %.1f MiB", (double)got / MiB, (double)total / MiB);
    else
        progress_detail("%.1f MiB so far", (double)got / MiB);
    return 0;
}

static CURLcode set_bounds(CURL *curl, size_t limit)
{
    return curl_easy_setopt(curl, CURLOPT_PROTOCOLS_STR, "http,https")
        ?: curl_easy_setopt(curl, CURLOPT_MAXREDIRS, REDIRECTS_MAX)
        ?: curl_easy_setopt(curl, CURLOPT_MAXFILESIZE_LARGE, (curl_off_t)limit)
        ?: curl_easy_setopt(curl, CURLOPT_CONNECTTIMEOUT, CONNECT_TIMEOUT_S)
        ?: curl_easy_setopt(curl, CURLOPT_LOW_SPEED_TIME, STALL_TIMEOUT_S)
        ?: curl_easy_setopt(curl, CURLOPT_LOW_SPEED_LIMIT, STALL_BYTES_PER_S)
        ?: curl_easy_setopt(curl, CURLOPT_TIMEOUT, TIMEOUT_S);
}

int download(const char *url, size_t limit, struct buf *out, struct error *err)
{
    struct transfer transfer = {out, limit, clock_steady_us()};
    char complaint[CURL_ERROR_SIZE] = "";
    auto_with(curl_close) CURL *curl = mem_check(curl_easy_init());
    CURLcode code;

    curl_easy_setopt(curl, CURLOPT_URL, url);
    curl_easy_setopt(curl, CURLOPT_USERAGENT, PACKAGE "/" PACKAGE_VERSION);
    curl_easy_setopt(curl, CURLOPT_FOLLOWLOCATION, 1L);
    curl_easy_setopt(curl, CURLOPT_FAILONERROR, 1L);
    curl_easy_setopt(curl, CURLOPT_ERRORBUFFER, complaint);
    curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, on_data);
    curl_easy_setopt(curl, CURLOPT_WRITEDATA, &transfer);
    curl_easy_setopt(curl, CURLOPT_XFERINFOFUNCTION, on_progress);
    curl_easy_setopt(curl, CURLOPT_XFERINFODATA, &transfer);
    curl_easy_setopt(curl, CURLOPT_NOPROGRESS, 0L);

    code = set_bounds(curl, limit) ?: curl_easy_perform(curl);
    if (code == CURLE_OK)
        return 0;
    if (code == CURLE_FILESIZE_EXCEEDED || code == CURLE_WRITE_ERROR)
        return error_set(err, HUTCH_ERR_TOO_LARGE, "it is over %llu MiB long", limit / MiB);
    return error_set(err, HUTCH_ERR_UNAVAILABLE, "%s",
                     complaint[0] ? complaint : curl_easy_strerror(code));
}
