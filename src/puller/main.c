/*
 * hutch-puller writes an image from a registry to standard output, as a tar archive of an OCI
 * layout with this host's platform alone. It keeps nothing on disk, and gives up root before it
 * connects.
 *
 * The archive gets its closing mark only when every digest has been verified, and an import refuses
 * one without it. If the image is the one that the caller has, nothing is written.
 */
#include "base/clock.h"
#include "base/fs.h"
#include "base/mem.h"
#include "base/privilege.h"
#include "base/text.h"
#include "image/oci.h"
#include "image/progress.h"
#include "image/reference.h"
#include "puller/registry.h"

#include <archive.h>
#include <archive_entry.h>
#include <stdio.h>

#define NOBODY 65534
#define REPORT_EVERY_US 2000000
#define SHORT_DIGEST "%.19s"
#define MANIFEST_TYPES                                                                             \
    "application/vnd.oci.image.index.v1+json, application/vnd.oci.image.manifest.v1+json, "        \
    "application/vnd.docker.distribution.manifest.list.v2+json, "                                  \
    "application/vnd.docker.distribution.manifest.v2+json"

/* An empty one is absent. */
enum { ARG_REFERENCE = 1, ARG_REGISTRY, ARG_CA, ARG_HAVE, ARG_PLAIN, ARG_QUIET, ARGS };

struct document {
    char digest[sizeof DIGEST_PREFIX + DIGEST_SIZE];
    struct buf text;
    json_t *json;
};

struct pull {
    struct registry registry;
    /* Any indexes, then the manifest, and then the configuration. */
    struct document documents[OCI_NESTING_MAX + 2];
    size_t count;
    json_t *layers;
    struct archive *out;
};

struct download {
    struct archive *out;
    struct transfer transfer;
    struct evp_md_ctx_st *hash;
    uint64_t reported_us;
};

/* As in Docker, one word without a host is among the default registry's `library`. */
static int locate(const struct reference *reference, const char *fallback,
                  struct registry *registry, struct error *err)
{
    struct reference whole = *reference;
    bool official = !strchr(whole.repository, '/') && !strchr(fallback, '/');

    if (!whole.repository[0])
        return error_set(err, HUTCH_ERR_INVALID_ARGUMENT, "write HOST/PATH@ before a digest");
    if (!whole.host_size && !fallback[0])
        return error_set(err, HUTCH_ERR_INVALID_ARGUMENT,
                         "it names no registry, and none is built in. Add --registry HOST, or set "
                         "HUTCH_REGISTRY=HOST. If Docker has the image, run `docker save %.80s | "
                         "hutch image import - %.80s`",
                         whole.name, whole.name);
    if (!whole.host_size &&
        (reference_parse(
             fs_path("%s/%s%s", fallback, official ? "library/" : "", reference->repository),
             &whole, err) < 0 ||
         !whole.host_size))
        return error_set(err, HUTCH_ERR_INVALID_ARGUMENT,
                         "the registry '%s' is not HOST[:PORT][/PREFIX]", fallback);
    registry->host = mem_printf("%.*s", (int)whole.host_size, whole.repository);
    registry->repository = mem_strdup(whole.repository + whole.host_size + 1);
    return 0;
}

/* `name` is a tag or a digest. */
static json_t *fetch_document(struct pull *pull, const char *kind, const char *name,
                              struct error *err)
{
    auto_with(transfer_fini) struct transfer transfer = {.accept = MANIFEST_TYPES,
                                                         .size = OCI_DOCUMENT_MAX};
    struct document *document = &pull->documents[pull->count++];
    char actual[DIGEST_SIZE];
    const char *expected;

    if (registry_get(&pull->registry, kind, name, &transfer, err) < 0)
        return NULL;
    buf_append(&document->text, transfer.body.data, transfer.body.size);
    digest_bytes(transfer.body.data, transfer.body.size, actual);
    snprintf(document->digest, sizeof document->digest, DIGEST_PREFIX "%s", actual);
    document->json = oci_parse(transfer.body.data, transfer.body.size, err);

    /* Schema 1 has digests of its own kind, and is refused later, in better words. */
    expected = oci_digits(name)
                   ? name
                   : transfer_header(pull->registry.client, "Docker-Content-Digest", 0);
    if (oci_digits(expected) && !json_object_get(document->json, "fsLayers") &&
        oci_check_digest(expected, actual, err) < 0)
        return NULL;
    if (!document->json && pull->count == 1)
        error_prefix(err, "%s may be a web site, and not the host of a registry's API",
                     pull->registry.host);
    return document->json;
}

/* From the first document down to the layers. */
static int descend(struct pull *pull, struct error *err)
{
    json_t *document = pull->documents[0].json;
    struct oci_descriptor next;

    while (oci_is_index(document)) {
        if (pull->count > OCI_NESTING_MAX)
            return error_set(err, HUTCH_ERR_INVALID_ARGUMENT, "its indexes are nested too deeply");
        if (oci_choose(document, &next, err) < 0 ||
            !(document = fetch_document(pull, "manifests", next.digest, err)))
            return -1;
    }
    pull->layers = oci_manifest(document, &next, err);
    if (!pull->layers)
        return -1;
    document = fetch_document(pull, "blobs", next.digest, err);
    return document ? oci_check_platform(document, err) : error_wrap(err, "its configuration");
}

static int cannot_write(struct archive *out, struct error *err)
{
    return error_set(err, HUTCH_ERR_INTERNAL, "cannot pass it on: %s", archive_error_string(out));
}

static int begin_file(struct archive *out, const char *path, uint64_t size, struct error *err)
{
    struct archive_entry *entry = mem_check(archive_entry_new());
    int status;

    archive_entry_set_pathname(entry, path);
    archive_entry_set_mode(entry, AE_IFREG | 0444);
    archive_entry_set_size(entry, (la_int64_t)size);
    status = archive_write_header(out, entry);
    archive_entry_free(entry);
    return status == ARCHIVE_OK ? 0 : cannot_write(out, err);
}

static int write_file(struct archive *out, const char *path, const void *data, size_t size,
                      struct error *err)
{
    if (begin_file(out, path, size, err) < 0)
        return -1;
    return archive_write_data(out, data, size) < 0 ? cannot_write(out, err) : 0;
}

static int write_documents(struct pull *pull, struct error *err)
{
    static const char marker[] = "{\"imageLayoutVersion\":\"1.0.0\"}";
    const struct document *top = pull->documents;
    auto_free char *index =
        mem_printf("{\"schemaVersion\":2,\"manifests\":[{\"mediaType\":\"application/"
                   "vnd.oci.image.%s.v1+json\","
                   "\"digest\":\"%s\",\"size\":%zu}]}",
                   oci_is_index(top->json) ? "index" : "manifest", top->digest, top->text.size);

    if (write_file(pull->out, "oci-layout", marker, strlen(marker), err) < 0 ||
        write_file(pull->out, "index.json", index, strlen(index), err) < 0)
        return -1;
    for (const struct document *document = top; document < top + pull->count; document++) {
        if (write_file(pull->out, fs_path("blobs/sha256/%s", oci_digits(document->digest)),
                       document->text.data, document->text.size, err) < 0)
            return -1;
    }
    return 0;
}

static int pass_on(void *arg, const void *data, size_t size, struct error *err)
{
    struct download *download = arg;

    if (clock_steady_us() - download->reported_us >= REPORT_EVERY_US) {
        download->reported_us = clock_steady_us();
        progress_detail("%.1f of %.1f MiB", (double)download->transfer.taken / MiB,
                        (double)download->transfer.size / MiB);
    }
    digest_add(download->hash, data, size);
    return archive_write_data(download->out, data, size) < 0 ? cannot_write(download->out, err) : 0;
}

static int write_layer(struct pull *pull, struct oci_descriptor layer, struct error *err)
{
    struct download download = {pull->out,
                                {.take = pass_on, &download, .size = layer.size},
                                digest_begin(),
                                clock_steady_us()};
    char actual[DIGEST_SIZE];
    int result =
        begin_file(pull->out, fs_path("blobs/sha256/%s", oci_digits(layer.digest)), layer.size, err)
            ?: registry_get(&pull->registry, "blobs", layer.digest, &download.transfer, err);

    digest_end(download.hash, actual);
    transfer_fini(&download.transfer);
    return result ?: oci_check_digest(layer.digest, actual, err);
}

static bool is_repeat(json_t *layers, size_t at)
{
    for (size_t i = 0; i < at; i++) {
        if (json_equal(json_array_get(layers, i), json_array_get(layers, at)))
            return true;
    }
    return false;
}

static int write_archive(struct pull *pull, struct error *err)
{
    size_t count = json_array_size(pull->layers);

    pull->out = mem_check(archive_write_new());
    archive_write_set_format_pax_restricted(pull->out);
    archive_write_set_bytes_per_block(pull->out, 0);
    if (archive_write_open_fd(pull->out, STDOUT_FILENO) != ARCHIVE_OK)
        return cannot_write(pull->out, err);
    if (write_documents(pull, err) < 0)
        return -1;

    for (size_t i = 0; i < count; i++) {
        struct oci_descriptor layer;

        if (is_repeat(pull->layers, i))
            continue;
        if (oci_descriptor(json_array_get(pull->layers, i), &layer, err) < 0)
            return -1;
        progress_step("Layer %zu of %zu: " SHORT_DIGEST ", %.1f MiB", i + 1, count, layer.digest,
                      (double)layer.size / MiB);
        if (write_layer(pull, layer, err) < 0)
            return error_wrap(err, "layer %zu, " SHORT_DIGEST, i + 1, layer.digest);
    }
    progress_step("Unpacking");
    return archive_write_close(pull->out) == ARCHIVE_OK ? 0 : cannot_write(pull->out, err);
}

static int run(struct pull *pull, char **argv, struct error *err)
{
    struct reference reference;
    const char *digest;

    pull->registry.plain = argv[ARG_PLAIN][0];
    if (reference_parse(argv[ARG_REFERENCE], &reference, err) < 0 ||
        locate(&reference, argv[ARG_REGISTRY], &pull->registry, err) < 0 ||
        registry_open(&pull->registry, argv[ARG_CA][0] ? argv[ARG_CA] : NULL, err) < 0 ||
        (geteuid() == 0 && privilege_drop(NOBODY, err) < 0))
        return -1;

    digest = fs_path(DIGEST_PREFIX "%s", reference.digest);
    if (!fetch_document(pull, "manifests",
                        reference.digest[0] ? digest
                        : reference.tag[0]  ? reference.tag
                                            : "latest",
                        err))
        return -1;
    if (text_equal(pull->documents[0].digest, argv[ARG_HAVE])) {
        progress_step("%s is up to date", argv[ARG_REFERENCE]);
        return 0;
    }
    return descend(pull, err) ?: write_archive(pull, err);
}

int main(int argc, char **argv)
{
    static struct pull pull;
    struct buf line = {0};
    struct error err;

    if (argc != ARGS) {
        fputs("only `hutch image pull` should run this\n", stderr);
        return 1;
    }
    progress_silenced = argv[ARG_QUIET][0];
    if (run(&pull, argv, &err) == 0)
        _exit(0);
    error_prefix(&err, "cannot pull %.150s", argv[ARG_REFERENCE]);
    text_escape(&line, err.message, strlen(err.message), "", "");
    fprintf(stderr, "hutch: %s\n", buf_text(&line));
    _exit(1);
}
