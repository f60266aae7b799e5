/*
 * OpenSSL reads the hello, as a server that stops in its first callback and is thrown away. It does
 * not read ahead, so what it leaves unread says where the hello ends.
 */
#include "gate/hello.h"

#include "base/mem.h"

#include <openssl/err.h>
#include <openssl/sha.h>
#include <openssl/ssl.h>

#define HANDSHAKE_HEADER 4
#define RANDOM_AT (HELLO_RECORD_HEADER + HANDSHAKE_HEADER + 2)

static SSL_CTX *context;

static size_t read_size(const uint8_t *at)
{
    return (size_t)at[0] << 8 | at[1];
}

/* The extension is a list, but of anything other than one host name servers make different things.
 */
static int on_hello(SSL *ssl, int *alert, void *unused)
{
    struct hello *hello = SSL_get_app_data(ssl);
    const uint8_t *list;
    size_t size;

    if (!SSL_client_hello_get0_ext(ssl, TLSEXT_TYPE_server_name, &list, &size))
        return SSL_CLIENT_HELLO_RETRY;
    if (size <= 5 || read_size(list) != size - 2 || list[2] != TLSEXT_NAMETYPE_host_name ||
        read_size(list + 3) != size - 5)
        return SSL_CLIENT_HELLO_ERROR;

    memcpy(hello->given, list + 5, MIN(size - 5, NAME_SIZE - 1));
    if (!name_normalize((const char *)list + 5, size - 5, hello->name))
        hello->name[0] = '\0';
    return SSL_CLIENT_HELLO_RETRY;
}

void hello_prepare(void)
{
    if (context)
        return;
    context = mem_check(SSL_CTX_new(TLS_server_method()));
    SSL_CTX_set_client_hello_cb(context, on_hello, NULL);
}

static enum hello_status run_server(const uint8_t *data, size_t size, struct hello *hello)
{
    SSL *ssl = mem_check(SSL_new(context));
    BIO *input = mem_check(BIO_new_mem_buf(data, (int)size));
    enum hello_status status = HELLO_BROKEN;
    int outcome;

    BIO_set_mem_eof_return(input, -1);
    SSL_set_bio(ssl, input, mem_check(BIO_new(BIO_s_null())));
    SSL_set_app_data(ssl, hello);
    outcome = SSL_get_error(ssl, SSL_accept(ssl));
    /* Whatever shares the hello's last record would reach the server unread. */
    if (outcome == SSL_ERROR_WANT_CLIENT_HELLO_CB && !SSL_has_pending(ssl))
        status = HELLO_WHOLE;
    else if (outcome == SSL_ERROR_WANT_READ && size < HELLO_MAX)
        status = HELLO_PARTIAL;
    hello->size = size - BIO_ctrl_pending(input);
    SSL_free(ssl);
    ERR_clear_error();
    return status;
}

enum hello_status hello_parse(const uint8_t *data, size_t size, struct hello *hello)
{
    static const uint8_t start[] = {SSL3_RT_HANDSHAKE, SSL3_VERSION_MAJOR};
    enum hello_status status;

    *hello = (struct hello){0};
    if (size == 0)
        return HELLO_PARTIAL;
    if (memcmp(data, start, MIN(size, sizeof start)) != 0)
        return HELLO_NOT_TLS;
    hello_prepare();
    status = run_server(data, MIN(size, HELLO_MAX), hello);
    if (status != HELLO_WHOLE)
        hello->name[0] = '\0';
    return status;
}

/* RFC 8446, 4.1.3: it is a ServerHello whose random number is the hash of its own name. */
bool hello_is_retry(const uint8_t answer[HELLO_ANSWER_SIZE])
{
    static const char name[] = "HelloRetryRequest";
    uint8_t mark[SHA256_DIGEST_LENGTH];

    SHA256((const uint8_t *)name, strlen(name), mark);
    return answer[0] == SSL3_RT_HANDSHAKE && memcmp(answer + RANDOM_AT, mark, sizeof mark) == 0;
}

size_t hello_interlude_size(const uint8_t header[HELLO_RECORD_HEADER])
{
    if (header[0] != SSL3_RT_CHANGE_CIPHER_SPEC && header[0] != SSL3_RT_APPLICATION_DATA)
        return 0;
    return HELLO_RECORD_HEADER + read_size(header + 3);
}
