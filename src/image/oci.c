#include "image/oci.h"

#include "base/arch.h"
#include "base/mem.h"
#include "base/text.h"

#define invalid(err, ...) error_set(err, HUTCH_ERR_INVALID_ARGUMENT, __VA_ARGS__)

static const char *text_at(json_t *object, const char *key)
{
    return json_string_value(json_object_get(object, key)) ?: "";
}

const char *oci_digits(const char *digest)
{
    if (!digest || !text_starts(digest, DIGEST_PREFIX))
        return NULL;
    digest += strlen(DIGEST_PREFIX);
    return digest_is_valid(digest) ? digest : NULL;
}

int oci_check_digest(const char *expected, const char *actual, struct error *err)
{
    if (text_equal(oci_digits(expected), actual))
        return 0;
    return invalid(err, "wrong digest: expected %.71s, but the bytes have " DIGEST_PREFIX "%s",
                   expected, actual);
}

json_t *oci_parse(const void *data, size_t size, struct error *err)
{
    json_error_t fault;
    json_t *document = json_loadb(data ?: "", size, 0, &fault);

    if (!document)
        (void)invalid(err, "it is not JSON (%s)", fault.text);
    return document;
}

int oci_descriptor(json_t *object, struct oci_descriptor *descriptor, struct error *err)
{
    json_int_t size;

    if (json_unpack(object, "{s:s, s:I}", "digest", &descriptor->digest, "size", &size) < 0 ||
        size < 0)
        return invalid(err, "a descriptor lacks its digest or its size");
    if (!oci_digits(descriptor->digest))
        return invalid(err, "'%.150s' is not a SHA-256 digest", descriptor->digest);
    descriptor->size = (uint64_t)size;
    return 0;
}

static bool is_ours(json_t *platform)
{
    return text_equal(text_at(platform, "os"), "linux") &&
           text_equal(text_at(platform, "architecture"), arch.oci);
}

static int wrong_platform(const char *offered, struct error *err)
{
    return invalid(err, "wrong architecture: this host runs linux/%s, and the image is for %.300s",
                   arch.oci, offered);
}

/* A variant asks more of the CPU, and an entry without a platform may turn out to be for any. */
static int rank(json_t *entry)
{
    json_t *platform = json_object_get(entry, "platform");

    if (!platform)
        return 1;
    if (!is_ours(platform))
        return 0;
    return text_at(platform, "variant")[0] ? 2 : 3;
}

int oci_choose(json_t *index, struct oci_descriptor *chosen, struct error *err)
{
    auto_buf struct buf offered = {0};
    json_t *entry, *best = NULL;
    size_t i;

    json_array_foreach (json_object_get(index, "manifests"), i, entry) {
        json_t *platform = json_object_get(entry, "platform");

        if (rank(entry) > (best ? rank(best) : 0))
            best = entry;
        buf_printf(&offered, "%s%s/%s", i ? ", " : "", text_at(platform, "os"),
                   text_at(platform, "architecture"));
    }
    if (best)
        return oci_descriptor(best, chosen, err);
    return offered.size ? wrong_platform(buf_text(&offered), err)
                        : invalid(err, "its index lists no image");
}

json_t *oci_manifest(json_t *manifest, struct oci_descriptor *config, struct error *err)
{
    json_t *layers = json_object_get(manifest, "layers");

    if (json_object_get(manifest, "fsLayers"))
        (void)invalid(err, "its manifest has Docker's schema 1; push it again with a newer tool");
    else if (!json_is_array(layers))
        (void)invalid(err, "its manifest lists no layers");
    else if (json_array_size(layers) > OCI_LAYERS_MAX)
        (void)error_set(err, HUTCH_ERR_TOO_LARGE, "it has over %d layers", OCI_LAYERS_MAX);
    else if (oci_descriptor(json_object_get(manifest, "config"), config, err) == 0)
        return layers;
    return NULL;
}

int oci_check_platform(json_t *configuration, struct error *err)
{
    auto_free char *offered =
        mem_printf("%s/%s", text_at(configuration, "os"), text_at(configuration, "architecture"));

    if (!json_object_get(configuration, "rootfs"))
        return invalid(err, "it is not a container image: its configuration describes no root");
    return is_ours(configuration) ? 0 : wrong_platform(offered, err);
}

bool oci_words(json_t *array, struct hutch_strings *words)
{
    size_t count = json_array_size(array);
    const char **items = count ? mem_zalloc(count * sizeof *items) : NULL;

    *words = (struct hutch_strings){items, count};
    for (size_t i = 0; i < count; i++) {
        items[i] = json_string_value(json_array_get(array, i));
        if (!items[i])
            return false;
    }
    return !array || json_is_null(array) || json_is_array(array);
}

void oci_config_fini(struct hutch_image_config *config)
{
    free((void *)config->env.items);
    free((void *)config->entrypoint.items);
    free((void *)config->cmd.items);
}
