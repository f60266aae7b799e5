#include "puller/transfer.h"

#include "base/fs.h"
#include "base/mem.h"
#include "image/progress.h"

#include <poll.h>
#include <string.h>

#define CONNECT_TIMEOUT_S 15L
#define STALL_TIMEOUT_S 60L
#define REDIRECTS_MAX 5L
#define TRIES_MAX 5 /* in a row that bring no new byte */
#define FIRST_PAUSE_MS 250
#define PAUSE_MAX_S 60
#define COMPLAINT_MAX (16 * KiB)

struct attempt {
    CURL *client;
    struct transfer *transfer;
    uint64_t start, seen; /* offsets in the whole body */
    struct error failure; /* ours, which another try would not mend */
};

CURL *transfer_client(const struct buf *authorities)
{
    struct curl_blob blob = {authorities->data, authorities->size, CURL_BLOB_COPY};
    CURL *client = mem_check(curl_easy_init());

    /* libcurl does not pass Authorization on to another host or port. */
    curl_easy_setopt(client, CURLOPT_FOLLOWLOCATION, 1L);
    curl_easy_setopt(client, CURLOPT_MAXREDIRS, REDIRECTS_MAX);
    curl_easy_setopt(client, CURLOPT_PROTOCOLS_STR, "https");
    curl_easy_setopt(client, CURLOPT_USERAGENT, PACKAGE "/" PACKAGE_VERSION);
    curl_easy_setopt(client, CURLOPT_CONNECTTIMEOUT, CONNECT_TIMEOUT_S);
    curl_easy_setopt(client, CURLOPT_LOW_SPEED_TIME, STALL_TIMEOUT_S);
    curl_easy_setopt(client, CURLOPT_LOW_SPEED_LIMIT, 1L);
    curl_easy_setopt(client, CURLOPT_BUFFERSIZE, (long)(256 * KiB));
    if (blob.len)
        curl_easy_setopt(client, CURLOPT_CAINFO_BLOB, &blob);
    return client;
}

void transfer_allow_plain(CURL *client)
{
    curl_easy_setopt(client, CURLOPT_PROTOCOLS_STR, "http,https");
}

const char *transfer_header(CURL *client, const char *name, size_t index)
{
    struct curl_header *header;

    return curl_easy_header(client, name, index, CURLH_HEADER, -1, &header) ? NULL : header->value;
}

static size_t on_data(char *data, size_t one, size_t size, void *arg)
{
    struct attempt *attempt = arg;
    struct transfer *transfer = attempt->transfer;
    uint64_t offset, old;

    curl_easy_getinfo(attempt->client, CURLINFO_RESPONSE_CODE, &transfer->status);
    if (!transfer_succeeded(transfer)) {
        buf_append(&transfer->complaint, data, size);
        return transfer->complaint.size > COMPLAINT_MAX ? 0 : size;
    }

    /* A server may ignore the range, and start again. */
    offset = attempt->seen + (transfer->status == 206 ? attempt->start : 0);
    old = MIN(size, transfer->taken - offset);
    attempt->seen += size;
    if (offset + size > transfer->size) {
        (void)error_set(&attempt->failure, HUTCH_ERR_TOO_LARGE, "it is longer than %ju bytes",
                        transfer->size);
        return 0;
    }
    if (!transfer->take)
        buf_append(&transfer->body, data + old, size - old);
    else if (transfer->take(transfer->arg, data + old, size - old, &attempt->failure) < 0)
        return 0;
    transfer->taken += size - old;
    return size;
}

static void add_header(struct curl_slist **headers, const char *name, const char *value)
{
    auto_free char *line = value ? mem_printf("%s: %s", name, value) : NULL;

    if (line)
        *headers = mem_check(curl_slist_append(*headers, line));
}

static void perform(struct attempt *attempt, char reason[CURL_ERROR_SIZE])
{
    struct transfer *transfer = attempt->transfer;
    struct curl_slist *headers = NULL;
    CURL *client = attempt->client;

    add_header(&headers, "Authorization", transfer->authorization);
    add_header(&headers, "Accept", transfer->accept);
    add_header(&headers, "Range", attempt->start ? fs_path("bytes=%ju-", attempt->start) : NULL);
    curl_easy_setopt(client, CURLOPT_URL, transfer->url);
    curl_easy_setopt(client, CURLOPT_HTTPHEADER, headers);
    curl_easy_setopt(client, CURLOPT_HTTPGET, 1L);
    if (transfer->form)
        curl_easy_setopt(client, CURLOPT_POSTFIELDS, transfer->form);
    /* A form would be sent on, with the secret that is in it. */
    curl_easy_setopt(client, CURLOPT_FOLLOWLOCATION, (long)!transfer->form);
    curl_easy_setopt(client, CURLOPT_WRITEFUNCTION, on_data);
    curl_easy_setopt(client, CURLOPT_WRITEDATA, attempt);
    curl_easy_setopt(client, CURLOPT_ERRORBUFFER, reason);

    buf_fini(&transfer->complaint);
    transfer->code = curl_easy_perform(client);
    curl_easy_getinfo(client, CURLINFO_RESPONSE_CODE, &transfer->status);
    curl_easy_setopt(client, CURLOPT_ERRORBUFFER, NULL);
    curl_slist_free_all(headers);

    if (transfer->complaint.size > COMPLAINT_MAX)
        transfer->code = CURLE_OK;
    if (!transfer->code && transfer->take && transfer_succeeded(transfer) &&
        transfer->taken < transfer->size)
        transfer->code = CURLE_PARTIAL_FILE;
}

static bool may_pass(const struct transfer *transfer)
{
    switch (transfer->code) {
    case CURLE_OK:
        return transfer->status == 408 || transfer->status == 429 || transfer->status >= 500;
    case CURLE_COULDNT_CONNECT:
    case CURLE_GOT_NOTHING:
    case CURLE_HTTP2:
    case CURLE_HTTP2_STREAM:
    case CURLE_OPERATION_TIMEDOUT:
    case CURLE_PARTIAL_FILE:
    case CURLE_RECV_ERROR:
    case CURLE_SEND_ERROR:
        return true;
    default:
        return false;
    }
}

static void pause_after(CURL *client, unsigned tries)
{
    curl_off_t asked_s = 0;

    curl_easy_getinfo(client, CURLINFO_RETRY_AFTER, &asked_s);
    poll(NULL, 0, MAX((int)MIN(asked_s, PAUSE_MAX_S) * 1000, FIRST_PAUSE_MS << (tries - 1)));
}

int transfer_run(CURL *client, struct transfer *transfer, struct error *err)
{
    for (unsigned tries = 1;; tries++) {
        struct attempt attempt = {client, transfer, transfer->taken};
        char reason[CURL_ERROR_SIZE] = "";

        perform(&attempt, reason);
        if (attempt.failure.code) {
            *err = attempt.failure;
            return -1;
        }
        if (transfer->code == CURLE_PARTIAL_FILE)
            (void)error_set(err, HUTCH_ERR_UNAVAILABLE, "it is cut short, after %ju bytes",
                            transfer->taken);
        else if (transfer->code)
            (void)error_set(err, HUTCH_ERR_UNAVAILABLE, "%s",
                            reason[0] ? reason : curl_easy_strerror(transfer->code));
        else
            (void)error_set(err, HUTCH_ERR_UNAVAILABLE, "status %ld", transfer->status);

        /* No two tokens are alike, and a tag may move, so their parts would not fit together. */
        if (transfer->code && !transfer->take)
            transfer->taken = transfer->body.size = 0;
        if (transfer->taken > attempt.start)
            tries = 1;
        if (!may_pass(transfer) || tries == TRIES_MAX)
            return transfer->code ? -1 : 0;
        progress_detail("trying again: %s", err->message);
        pause_after(client, tries);
    }
}

void transfer_fini(struct transfer *transfer)
{
    buf_fini(&transfer->body);
    buf_fini(&transfer->complaint);
}
