/*
 * The certificate authorities that guests trust. Each is a file with a key and a certificate, in a
 * folder where `current` links to the one for new sandboxes. A key never leaves the daemon.
 */
#pragma once

#include "base/buf.h"
#include "base/error.h"
#include "base/list.h"
#include "base/random.h"

#include <hutch/types.h>
#include <openssl/types.h>

/* It never changes, so any thread may use it. */
struct authority {
    char id[ID_SIZE];
    char *pem; /* the certificate alone */
    char subject_hash[9];

    X509 *certificate;
    EVP_PKEY *key;
    struct list node;
};

struct authorities {
    char *folder;
    struct list all;
    const struct authority *current;
    bool changing; /* for whoever calls authority_create(): one at a time */
};

/* Loads them all, and makes the first if there is none. Blocks. */
int authorities_init(struct authorities *authorities, const char *state_dir, struct error *err);
void authorities_fini(struct authorities *authorities);

/* NULL if there is none of that id. */
const struct authority *authorities_find(const struct authorities *authorities, const char *id);

/* Makes one, which is the current one on disk from now on. Blocks. */
struct authority *authority_create(const struct authorities *authorities, struct error *err);

/* Takes a new one, and makes it current. */
void authorities_add(struct authorities *authorities, struct authority *authority);

/* Appends, in DER, a server certificate for the name and a point on P-256. It takes a while. */
int authority_sign(const struct authority *authority, const char *name, struct hutch_bytes point,
                   struct buf *certificate, struct error *err);
