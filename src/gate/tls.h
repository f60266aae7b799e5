/* How the gate speaks TLS: as a server to the guest, and as a client to the outside. */
#pragma once

#include "base/error.h"

#include <openssl/ssl.h>
#include <stdbool.h>

/* For the nursery, once. It takes a good part of a second. `extra_roots` may be NULL. */
int tls_prepare(const char *extra_roots, struct error *err);

/* For a gate, which must share no random number with its siblings. Returns a new P-256 key. */
EVP_PKEY *tls_new_key(struct error *err);

/* NULL if the two do not belong together. */
SSL *tls_new_server(X509 *certificate, EVP_PKEY *key);

/* It accepts only a certificate for `name`. */
SSL *tls_new_client(const char *name, bool offer_h2);

/* Why a handshake has just failed. */
bool tls_is_distrusted(const SSL *ssl);
const char *tls_explain(const SSL *ssl);
