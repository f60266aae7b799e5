#include "gate/tls.h"

#include "base/log.h"
#include "base/mem.h"
#include "gate/conn.h"

#include <openssl/err.h>
#include <openssl/rand.h>
#include <openssl/x509v3.h>

#define SUITES "TLS_AES_128_GCM_SHA256:TLS_AES_256_GCM_SHA384:TLS_CHACHA20_POLY1305_SHA256"
#define OLDER_SUITES "ECDHE+AESGCM+AES128:ECDHE+AESGCM:ECDHE+CHACHA20:HIGH:!aNULL:!PSK:!SRP"

/* Room for the records of one large write, so that one system call reads them. */
#define READ_AHEAD (CONN_WRITE_MAX + 1 * KiB)

#define H2 "\x02h2"
#define HTTP1 "\x08http/1.1"

static SSL_CTX *server_context, *client_context;

static const char *last_reason(void)
{
    const char *reason = ERR_reason_error_string(ERR_peek_error());

    if (ERR_SYSTEM_ERROR(ERR_peek_error()))
        reason = strerror(ERR_GET_REASON(ERR_peek_error()));
    ERR_clear_error();
    return reason ?: "the connection was closed";
}

bool tls_is_distrusted(const SSL *ssl)
{
    return SSL_get_verify_result(ssl) != X509_V_OK;
}

const char *tls_explain(const SSL *ssl)
{
    const char *reason = last_reason();

    return tls_is_distrusted(ssl) ? X509_verify_cert_error_string(SSL_get_verify_result(ssl))
                                  : reason;
}

static int on_alpn(SSL *ssl, const unsigned char **chosen, unsigned char *size,
                   const unsigned char *offered, unsigned offered_size, void *arg)
{
    int result = SSL_select_next_proto((unsigned char **)chosen, size, (const uint8_t *)H2 HTTP1,
                                       strlen(H2 HTTP1), offered, offered_size);

    return result == OPENSSL_NPN_NEGOTIATED ? SSL_TLSEXT_ERR_OK : SSL_TLSEXT_ERR_NOACK;
}

/* No session is ever resumed, so each handshake proves its own name. */
static SSL_CTX *new_context(const SSL_METHOD *method)
{
    SSL_CTX *context = mem_check(SSL_CTX_new(method));

    SSL_CTX_set_min_proto_version(context, TLS1_2_VERSION);
    SSL_CTX_set_ciphersuites(context, SUITES);
    SSL_CTX_set_cipher_list(context, OLDER_SUITES);
    SSL_CTX_set_options(context, SSL_OP_NO_RENEGOTIATION | SSL_OP_NO_TICKET |
                                     SSL_OP_CIPHER_SERVER_PREFERENCE | SSL_OP_PRIORITIZE_CHACHA);
    SSL_CTX_set_session_cache_mode(context, SSL_SESS_CACHE_OFF);
    SSL_CTX_set_num_tickets(context, 0);
    SSL_CTX_set_mode(context, SSL_MODE_RELEASE_BUFFERS | SSL_MODE_NO_AUTO_CHAIN);
    SSL_CTX_set_read_ahead(context, 1);
    SSL_CTX_set_default_read_buffer_len(context, READ_AHEAD);
    return context;
}

SSL *tls_new_server(X509 *certificate, EVP_PKEY *key)
{
    SSL *ssl = mem_check(SSL_new(server_context));

    SSL_set_accept_state(ssl);
    if (SSL_use_cert_and_key(ssl, certificate, key, NULL, 1))
        return ssl;
    ERR_clear_error();
    SSL_free(ssl);
    return NULL;
}

SSL *tls_new_client(const char *name, bool offer_h2)
{
    const char *protocols = offer_h2 ? H2 HTTP1 : HTTP1;
    SSL *ssl = mem_check(SSL_new(client_context));

    SSL_set_connect_state(ssl);
    SSL_set_hostflags(ssl,
                      X509_CHECK_FLAG_NO_PARTIAL_WILDCARDS | X509_CHECK_FLAG_NEVER_CHECK_SUBJECT);
    /* With a canonical name, only memory can fail these. */
    if (!SSL_set1_host(ssl, name) || !SSL_set_tlsext_host_name(ssl, name) ||
        SSL_set_alpn_protos(ssl, (const uint8_t *)protocols, (unsigned)strlen(protocols)) != 0)
        abort();
    return ssl;
}

EVP_PKEY *tls_new_key(struct error *err)
{
    EVP_PKEY *key = RAND_poll() ? EVP_EC_gen("P-256") : NULL;

    if (!key)
        error_format(err, HUTCH_ERR_INTERNAL, 0, "cannot make a key: %s", last_reason());
    return key;
}

/* A gate has no files, so the folder of hashed roots, which is read on demand, is of no use. */
static int load_roots(const char *extra, struct error *err)
{
    const char *system = getenv(X509_get_default_cert_file_env()) ?: X509_get_default_cert_file();

    if (!SSL_CTX_load_verify_file(client_context, system))
        log_warn("cannot load the system's root certificates", "path", system, "error",
                 last_reason());
    if (extra && !SSL_CTX_load_verify_file(client_context, extra))
        return error_set(err, HUTCH_ERR_INVALID_ARGUMENT, "cannot load the certificates in %s: %s",
                         extra, last_reason());
    return 0;
}

/* It is parsed anew, as the daemon's will be. */
static X509 *new_prop(EVP_PKEY *key)
{
    X509 *made = mem_check(X509_new()), *parsed;

    X509_gmtime_adj(X509_getm_notBefore(made), 0);
    X509_gmtime_adj(X509_getm_notAfter(made), 0);
    X509_set_pubkey(made, key);
    X509_sign(made, key, EVP_sha256());
    parsed = X509_dup(made);
    X509_free(made);
    return parsed;
}

static bool shake_hands(SSL *client, SSL *server)
{
    BIO *near, *far;

    if (!server || !BIO_new_bio_pair(&near, 0, &far, 0))
        return false;
    SSL_set_bio(client, near, near);
    SSL_set_bio(server, far, far);
    /* The search for a root is still made, which is the part worth rehearsing. */
    SSL_set_verify(client, SSL_VERIFY_NONE, NULL);
    for (int flight = 0; flight < 3; flight++) {
        SSL_do_handshake(client);
        SSL_do_handshake(server);
    }
    return SSL_is_init_finished(client) && SSL_is_init_finished(server);
}

/* OpenSSL builds its tables on first use. Built here, they cost a gate neither time nor memory. */
static int rehearse(struct error *err)
{
    EVP_PKEY *key = tls_new_key(err);
    X509 *certificate;
    SSL *client, *server;
    int result = 0;

    if (!key)
        return -1;
    certificate = new_prop(key);
    client = tls_new_client("rehearsal.invalid", true);
    server = certificate ? tls_new_server(certificate, key) : NULL;
    if (!shake_hands(client, server))
        result = error_set(err, HUTCH_ERR_INTERNAL, "TLS does not work: %s", last_reason());
    SSL_free(client);
    SSL_free(server);
    X509_free(certificate);
    EVP_PKEY_free(key);
    ERR_clear_error();
    return result;
}

int tls_prepare(const char *extra_roots, struct error *err)
{
    server_context = new_context(TLS_server_method());
    SSL_CTX_set_alpn_select_cb(server_context, on_alpn, NULL);
    client_context = new_context(TLS_client_method());
    SSL_CTX_set_verify(client_context, SSL_VERIFY_PEER, NULL);
    /* Many servers close without close_notify. A body that has framing still shows a cut. */
    SSL_CTX_set_options(client_context, SSL_OP_IGNORE_UNEXPECTED_EOF);
    return load_roots(extra_roots, err) ?: rehearse(err);
}
