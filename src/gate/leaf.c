#include "gate/leaf.h"

#include "base/mem.h"
#include "gate/gate.h"
#include "gate/tls.h"

#include <openssl/core_names.h>

#define LEAVES_MAX 64 /* not counting those that are awaited */
#define RENEW_S (24 * 60 * 60)

struct leaf {
    char name[NAME_SIZE];
    X509 *certificate; /* NULL while the daemon is being asked */
    ev_tstamp signed_at;
    struct list waits, node;
};

static EVP_PKEY *key;
static uint8_t public_key[65];
static struct list leaves = LIST_INITIALIZER(leaves); /* the most recently used last */

int leaf_init(struct error *err)
{
    key = tls_new_key(err);
    if (!key)
        return -1;
    if (!EVP_PKEY_get_octet_string_param(key, OSSL_PKEY_PARAM_ENCODED_PUBLIC_KEY, public_key,
                                         sizeof public_key, &(size_t){0}))
        return error_set(err, HUTCH_ERR_INTERNAL, "cannot export the public key");
    return 0;
}

static void leaf_free(struct leaf *leaf)
{
    list_remove(&leaf->node);
    X509_free(leaf->certificate);
    free(leaf);
}

static void serve_waits(struct leaf *leaf)
{
    struct leaf_wait *wait;

    while ((wait = list_first(&leaf->waits, struct leaf_wait, node))) {
        list_remove(&wait->node);
        wait->done(wait, leaf->certificate ? tls_new_server(leaf->certificate, key) : NULL);
    }
    if (!leaf->certificate)
        leaf_free(leaf);
}

static void on_certified(void *arg, const struct error *err, const void *result)
{
    struct leaf *leaf = arg;

    if (!err) {
        struct hutch_bytes der = ((const struct inner_egress_certify_result *)result)->certificate;

        leaf->certificate = d2i_X509(NULL, &(const uint8_t *){der.data}, (long)der.size);
        leaf->signed_at = ev_now(gate.loop);
    }
    serve_waits(leaf);
}

/* It drops what is stale on the way, and makes room if the name is not there. */
static struct leaf *find(const char *name)
{
    struct leaf *oldest = NULL;
    size_t count = 0;

    list_each (leaf, &leaves, struct leaf, node) {
        if (leaf->certificate && ev_now(gate.loop) - leaf->signed_at > RENEW_S)
            leaf_free(leaf);
        else if (strcmp(leaf->name, name) == 0)
            return leaf;
        else if (leaf->certificate && count++ == 0)
            oldest = leaf;
    }
    if (count >= LEAVES_MAX)
        leaf_free(oldest);
    return NULL;
}

void leaf_get(const char *name, uint16_t port, struct leaf_wait *wait)
{
    struct inner_egress_certify_params params = {name, port, {public_key, sizeof public_key}};
    struct leaf *leaf = find(name);
    bool is_new = !leaf;
    struct error err;

    if (is_new) {
        leaf = mem_new(struct leaf);
        snprintf(leaf->name, sizeof leaf->name, "%s", name);
        list_init(&leaf->waits);
    }
    list_remove(&leaf->node);
    list_append(&leaves, &leaf->node);
    list_append(&leaf->waits, &wait->node);

    if (leaf->certificate || (is_new && rpc_request(&gate.daemon.peer, &rpc_method_egress_certify,
                                                    &params, on_certified, leaf, NULL, &err) < 0))
        serve_waits(leaf);
}
