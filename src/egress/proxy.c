#include "egress/proxy.h"

#include "base/mem.h"
#include "base/text.h"
#include "base/units.h"

#include <curl/curl.h>
#include <llhttp.h>
#include <netdb.h>
#include <openssl/evp.h>

#define HEAD_MAX (16 * KiB)
#define HEAD_END "\r\n\r\n"

static void url_release(CURLU **url)
{
    curl_url_cleanup(*url);
}

static char *part_of(CURLU *url, CURLUPart part)
{
    bool escaped = part == CURLUPART_USER || part == CURLUPART_PASSWORD;
    char *text = NULL, *copy;

    curl_url_get(url, part, &text, escaped ? CURLU_URLDECODE : CURLU_DEFAULT_PORT);
    copy = mem_strdup(text);
    curl_free(text);
    return copy;
}

static char *basic_header(const char *user, const char *password)
{
    auto_free char *pair = mem_printf("%s:%s", user, password ?: "");
    auto_free unsigned char *encoded = mem_zalloc(strlen(pair) * 4 / 3 + 5);

    EVP_EncodeBlock(encoded, (unsigned char *)pair, (int)strlen(pair));
    return mem_printf("Proxy-Authorization: Basic %s\r\n", encoded);
}

static int look_up(char *host, struct address *address, struct error *err)
{
    const struct addrinfo hints = {.ai_socktype = SOCK_STREAM};
    const char *bare = strtok_r(host, "[]", &(char *){0});
    char numeric[NI_MAXHOST] = "";
    struct addrinfo *found;
    int status = getaddrinfo(bare, NULL, &hints, &found);

    if (status != 0)
        return error_set(err, HUTCH_ERR_NOT_FOUND, "cannot look up %s: %s", bare,
                         gai_strerror(status));
    getnameinfo(found->ai_addr, found->ai_addrlen, numeric, sizeof numeric, NULL, 0,
                NI_NUMERICHOST);
    freeaddrinfo(found);
    if (!address_parse(numeric, address))
        return error_set(err, HUTCH_ERR_INVALID_ARGUMENT, "cannot use the address '%s'", numeric);
    return 0;
}

static int parse(struct proxy *proxy, const char *text, bool resolve, struct error *err)
{
    auto_with(url_release) CURLU *url = mem_check(curl_url());
    bool parsed = text && curl_url_set(url, CURLUPART_URL, text, CURLU_GUESS_SCHEME) == CURLUE_OK;
    auto_free char *scheme = part_of(url, CURLUPART_SCHEME), *host = part_of(url, CURLUPART_HOST);
    auto_free char *user = part_of(url, CURLUPART_USER), *port = part_of(url, CURLUPART_PORT);
    auto_free char *password = part_of(url, CURLUPART_PASSWORD);
    uint64_t number;

    if (!text)
        return 0;
    /* The message does not quote it, since it may hold a password. */
    if (!parsed || !text_equal(scheme, "http") || units_count(port, 1, 65535, &number, err) < 0)
        return error_set(err, HUTCH_ERR_INVALID_ARGUMENT,
                         "expected http://[USER:PASSWORD@]HOST[:PORT]");
    proxy->port = (uint16_t)number;
    proxy->authorization = user ? basic_header(user, password) : NULL;
    return resolve ? look_up(host, &proxy->address, err) : 0;
}

int proxy_init(struct proxy *proxy, const char *text, struct error *err)
{
    return parse(proxy, text, true, err);
}

int proxy_check(const char *text, struct error *err)
{
    auto_with(proxy_fini) struct proxy proxy = {0};

    return parse(&proxy, text, false, err);
}

void proxy_fini(struct proxy *proxy)
{
    free(proxy->authorization);
}

int proxy_ask(const struct proxy *proxy, int fd, const struct address *address, uint16_t port,
              struct error *err)
{
    auto_free char *target =
        mem_printf(address_is_ipv4(address) ? "%s:%u" : "[%s]:%u", address_text(address), port);
    auto_buf struct buf request = {0};

    buf_printf(&request, "CONNECT %s HTTP/1.1\r\nHost: %s\r\n%s\r\n", target, target,
               proxy->authorization ?: "");
    /* A new socket has room for it all. */
    if (buf_write(&request, fd) < 0 || request.size > 0)
        return error_sys(err, "cannot write to the upstream proxy");
    return 0;
}

static int stop_at_body(llhttp_t *parser)
{
    return HPE_PAUSED;
}

static int judge(const struct buf *head, struct error *err)
{
    static const llhttp_settings_t hooks = {.on_headers_complete = stop_at_body};
    llhttp_t parser;

    llhttp_init(&parser, HTTP_RESPONSE, &hooks);
    if (llhttp_execute(&parser, (const char *)head->data, head->size) != HPE_PAUSED)
        return error_set(err, HUTCH_ERR_UNAVAILABLE, "the upstream proxy does not speak HTTP");
    if (parser.status_code / 100 != 2)
        return error_set(err, HUTCH_ERR_UNAVAILABLE, "the upstream proxy refused, with status %u",
                         parser.status_code);
    return 1;
}

int proxy_hear(int fd, struct buf *head, struct error *err)
{
    size_t room = HEAD_MAX - head->size, wanted;
    ssize_t size = recv(fd, buf_reserve(head, room), room, MSG_PEEK);
    const uint8_t *end;

    if (size < 0 && errno == EAGAIN)
        return 0;
    if (size <= 0)
        return error_set(err, HUTCH_ERR_UNAVAILABLE, "the upstream proxy gave no whole reply");

    /* What follows the head is a server that speaks first, and is for the gate. */
    end = memmem(head->data, head->size + (size_t)size, HEAD_END, strlen(HEAD_END));
    wanted = end ? (size_t)(end - head->data) + strlen(HEAD_END) - head->size : (size_t)size;
    if (buf_read(head, fd, wanted) != (ssize_t)wanted)
        return error_sys(err, "cannot read from the upstream proxy");
    return end ? judge(head, err) : 0;
}
