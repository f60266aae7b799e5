#include "agent/trust.h"

#include "agent/regular.h"
#include "agent/rootfs.h"
#include "agent/routes.h"
#include "base/fs.h"
#include "base/mem.h"
#include "base/text.h"

#include <string.h>

#define OWN_FILE "/etc/hutch/ca.pem"
#define HASHED_FOLDER "/etc/ssl/certs"
#define BUNDLE_SIZE_MAX (16 * MiB)

/* The first that an image has is the one that the variables name. Some are links to others. */
static const char *const bundles[] = {
    "/etc/ssl/certs/ca-certificates.crt",                /* Debian, Alpine */
    "/etc/pki/tls/certs/ca-bundle.crt",                  /* Red Hat */
    "/etc/pki/ca-trust/extracted/pem/tls-ca-bundle.pem", /* Red Hat */
    "/etc/ssl/ca-bundle.pem",                            /* SUSE */
    "/etc/ssl/cert.pem",                                 /* Alpine */
};

/*
 * What update-ca-certificates and update-ca-trust rebuild the bundles from. The first is for every
 * image, since small ones often install that tool later.
 */
static const struct {
    const char *path, *only_with;
} anchors[] = {
    {"/usr/local/share/ca-certificates/hutch.crt", "/"},
    {"/etc/pki/ca-trust/source/anchors/hutch.crt", "/etc/pki/ca-trust"},
    {"/etc/pki/trust/anchors/hutch.crt", "/etc/pki/trust"},
};

static char bundle[PATH_MAX];

/* A program that adds to its own roots gets the authority alone. The rest get the whole bundle. */
static const struct hutch_pair variables[] = {
    {"SSL_CERT_FILE", bundle}, /* OpenSSL, and so Python's ssl; httpx, uv, Go */
    {"REQUESTS_CA_BUNDLE", bundle},
    {"PIP_CERT", bundle},
    {"CURL_CA_BUNDLE", bundle},
    {"GIT_SSL_CAINFO", bundle},
    {"CARGO_HTTP_CAINFO", bundle},
    {"AWS_CA_BUNDLE", bundle},
    {"GRPC_DEFAULT_SSL_ROOTS_FILE_PATH", bundle},
    {"NODE_EXTRA_CA_CERTS", OWN_FILE}, /* and so npm */
    {"DENO_CERT", OWN_FILE},
};

struct hutch_pairs trust_variables(void)
{
    return (struct hutch_pairs){variables, bundle[0] ? ARRAY_SIZE(variables) : 0};
}

/* `former` is the authority that the disk trusted before, or NULL. */
static int extend_bundle(const char *path, const char *certificate, const char *former,
                         struct error *err)
{
    auto_buf struct buf old = {0};
    auto_free char *appendix = NULL;
    const char *text, *at;

    if (regular_load(path, BUNDLE_SIZE_MAX, &old, err) < 0)
        return -1;
    text = buf_text(&old);
    at = former ? strstr(text, former) : NULL;
    if (at)
        return regular_splice(path, &old, (size_t)(at - text), strlen(former), certificate, err);
    if (strstr(text, certificate))
        return 0;
    appendix = mem_printf("\n%s", certificate); /* the old last line may lack its end */
    return regular_splice(path, &old, old.size, 0, appendix, err);
}

/* Empty if it cannot be read. */
static const char *contents_of(const char *path, struct buf *text)
{
    struct error absent;

    return regular_load(path, BUNDLE_SIZE_MAX, text, &absent) < 0 ? "" : buf_text(text);
}

/* A disk that has it already may be full. */
static int put_once(const char *path, const char *certificate, struct error *err)
{
    auto_buf struct buf old = {0};

    if (text_equal(contents_of(path, &old), certificate))
        return 0;
    return rootfs_put_file(path, certificate, err);
}

/* Returns the bundle for the variables to name, or NULL. */
static const char *extend_bundles(const char *certificate, struct error *err)
{
    auto_buf struct buf own = {0};
    const char *former = contents_of(OWN_FILE, &own), *first = NULL;

    if (!strstr(former, "-----END CERTIFICATE-----") || text_equal(former, certificate))
        former = NULL;
    for (size_t i = 0; i < ARRAY_SIZE(bundles); i++) {
        struct stat status;

        if (stat(bundles[i], &status) < 0 || !S_ISREG(status.st_mode))
            continue;
        if (extend_bundle(bundles[i], certificate, former, err) < 0)
            return NULL;
        first = first ?: bundles[i];
    }
    if (first)
        return first;
    return rootfs_put_file(bundles[0], certificate, err) < 0 ? NULL : bundles[0];
}

static int drop_anchors(const char *certificate, struct error *err)
{
    for (size_t i = 0; i < ARRAY_SIZE(anchors); i++) {
        if (access(anchors[i].only_with, F_OK) == 0 &&
            put_once(anchors[i].path, certificate, err) < 0)
            return -1;
    }
    return 0;
}

/* Certificates whose subjects hash alike are numbered from 0. */
static int link_by_hash(const char *hash, struct error *err)
{
    if (rootfs_claim_folder(HASHED_FOLDER, err) < 0)
        return -1;
    for (unsigned n = 0;; n++) {
        const char *path = fs_path(HASHED_FOLDER "/%s.%u", hash, n);
        char target[sizeof OWN_FILE + 1] = "";

        if (readlink(path, target, sizeof target - 1) > 0 && text_equal(target, OWN_FILE))
            return 0;
        if (symlink(OWN_FILE, path) == 0)
            return 0;
        if (errno != EEXIST)
            return error_sys(err, "cannot make a link in " HASHED_FOLDER);
    }
}

void agent_guest_trust(struct rpc_call *call, const struct agent_guest_trust_params *params)
{
    struct error err;
    const char *path = extend_bundles(params->certificate, &err);

    if (!path || put_once(OWN_FILE, params->certificate, &err) < 0 ||
        drop_anchors(params->certificate, &err) < 0 ||
        link_by_hash(params->subject_hash, &err) < 0) {
        error_prefix(&err, "cannot make the guest trust the sandbox authority");
        rpc_fail(call, &err);
        return;
    }
    fs_format_path(bundle, "%s", path);
    rpc_reply(call, NULL);
}
