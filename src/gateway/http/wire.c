#include "gateway/http/wire.h"

#include "base/mem.h"

#include <limits.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <openssl/err.h>
#include <sys/socket.h>

#define READ_MAX (64 * KiB) /* more than a record of TLS, so that OpenSSL keeps none back */

static SSL_CTX *refuse(SSL_CTX *identity, const char *path, struct error *err)
{
    unsigned long cause = ERR_get_error();

    (void)error_set(err, HUTCH_ERR_INVALID_ARGUMENT, "cannot use %s: %s", path,
                    ERR_SYSTEM_ERROR(cause) ? strerror(ERR_GET_REASON(cause))
                                            : ERR_reason_error_string(cause) ?: "it is damaged");
    ERR_clear_error();
    SSL_CTX_free(identity);
    return NULL;
}

SSL_CTX *wire_load_identity(const char *certificate, const char *key, struct error *err)
{
    SSL_CTX *identity = mem_check(SSL_CTX_new(TLS_server_method()));

    ERR_clear_error();
    SSL_CTX_set_min_proto_version(identity, TLS1_2_VERSION);
    SSL_CTX_set_options(identity, SSL_OP_NO_RENEGOTIATION);
    SSL_CTX_set_mode(identity, SSL_MODE_ENABLE_PARTIAL_WRITE | SSL_MODE_ACCEPT_MOVING_WRITE_BUFFER |
                                   SSL_MODE_RELEASE_BUFFERS);
    SSL_CTX_set_default_passwd_cb_userdata(identity, ""); /* never ask at a terminal */
    if (SSL_CTX_use_certificate_chain_file(identity, certificate) != 1)
        return refuse(identity, certificate, err);
    if (SSL_CTX_use_PrivateKey_file(identity, key, SSL_FILETYPE_PEM) != 1 ||
        SSL_CTX_check_private_key(identity) != 1)
        return refuse(identity, key, err);
    return identity;
}

void wire_init(struct wire *wire, int fd, SSL_CTX *identity)
{
    *wire = (struct wire){fd};
    setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
    setsockopt(fd, SOL_SOCKET, SO_KEEPALIVE, &(int){1}, sizeof(int));
    if (identity) {
        wire->tls = mem_check(SSL_new(identity));
        SSL_set_fd(wire->tls, fd);
        SSL_set_accept_state(wire->tls);
    }
}

static ssize_t as_system_call(const struct wire *wire, int result)
{
    int why = SSL_get_error(wire->tls, result);

    if (result > 0 || why == SSL_ERROR_ZERO_RETURN)
        return MAX(result, 0);
    ERR_clear_error();
    errno = why == SSL_ERROR_WANT_READ || why == SSL_ERROR_WANT_WRITE ? EAGAIN : EPROTO;
    return -1;
}

/* By way of the stack, so that a connection holds no more memory than it has bytes. */
ssize_t wire_read(struct wire *wire, struct buf *in)
{
    char block[READ_MAX];
    ssize_t size = wire->tls ? as_system_call(wire, SSL_read(wire->tls, block, sizeof block))
                             : read(wire->fd, block, sizeof block);

    wire->read_wants_write = wire->tls && size < 0 && SSL_want_write(wire->tls);
    if (size > 0)
        buf_append(in, block, (size_t)size);
    return size;
}

ssize_t wire_write(struct wire *wire, struct buf *out)
{
    ssize_t size;

    if (!wire->tls)
        return buf_write(out, wire->fd);
    size = as_system_call(wire, SSL_write(wire->tls, out->data, (int)MIN(out->size, INT_MAX)));
    if (size > 0)
        buf_consume(out, (size_t)size);
    return size;
}

void wire_finish(struct wire *wire)
{
    if (wire->tls && SSL_shutdown(wire->tls) < 0)
        ERR_clear_error();
    shutdown(wire->fd, SHUT_WR);
}

void wire_close(struct wire *wire, bool reset)
{
    if (reset)
        setsockopt(wire->fd, SOL_SOCKET, SO_LINGER, &(struct linger){1, 0}, sizeof(struct linger));
    SSL_free(wire->tls);
    fd_close(&wire->fd);
}
