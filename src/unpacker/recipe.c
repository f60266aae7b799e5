/* The recipe points into the documents, so those are never freed. */
#include "unpacker/recipe.h"

#include "base/fs.h"
#include "base/mem.h"
#include "base/text.h"
#include "image/reference.h"

#define invalid(err, ...) error_set(err, HUTCH_ERR_INVALID_ARGUMENT, __VA_ARGS__)

static int find_file(struct tree *archive, const char *path, struct extent *file, struct error *err)
{
    const struct node *node = path ? tree_find(archive, path, true) : NULL;

    if (!node || !S_ISREG(node->mode))
        return invalid(err, "the archive lacks %.200s", path ?: "the name of a file");
    *file = node->contents;
    return 0;
}

static int verify(struct tree *archive, struct extent file, const char *expected, struct error *err)
{
    auto_free void *block = mem_zalloc(SPOOL_BLOCK_SIZE);
    struct evp_md_ctx_st *hash = digest_begin();
    char actual[DIGEST_SIZE];
    ssize_t got;

    while ((got = spool_take(archive->spool, &file, block, SPOOL_BLOCK_SIZE, err)) > 0)
        digest_add(hash, block, (size_t)got);
    digest_end(hash, actual);
    return got < 0 ? -1 : oci_check_digest(expected, actual, err);
}

static int find_blob(struct tree *archive, struct oci_descriptor wanted, struct extent *blob,
                     struct error *err)
{
    if (find_file(archive, fs_path("blobs/sha256/%s", oci_digits(wanted.digest)), blob, err) < 0)
        return -1;
    if (blob->size != wanted.size)
        return invalid(err, "%s is %s: it has %ju bytes, and should have %ju", wanted.digest,
                       blob->size < wanted.size ? "cut short" : "too long", blob->size,
                       wanted.size);
    return verify(archive, *blob, wanted.digest, err);
}

static json_t *parse(struct tree *archive, struct extent file, const char *name, struct error *err)
{
    auto_free void *text = mem_zalloc(MIN(file.size, OCI_DOCUMENT_MAX) + 1);
    json_t *document = NULL;
    size_t size = file.size;

    if (size > OCI_DOCUMENT_MAX)
        (void)error_set(err, HUTCH_ERR_TOO_LARGE, "it is over %llu MiB", OCI_DOCUMENT_MAX / MiB);
    else if (spool_take(archive->spool, &file, text, size, err) >= 0)
        document = oci_parse(text, size, err);
    if (!document)
        error_prefix(err, "%.200s", name);
    return document;
}

static json_t *read_file(struct tree *archive, const char *path, struct error *err)
{
    struct extent file;

    return find_file(archive, path, &file, err) < 0 ? NULL : parse(archive, file, path, err);
}

static json_t *read_blob(struct tree *archive, struct oci_descriptor wanted, struct error *err)
{
    struct extent blob;

    return find_blob(archive, wanted, &blob, err) < 0 ? NULL
                                                      : parse(archive, blob, wanted.digest, err);
}

/* The config. */

static void set_variable(struct hutch_pairs *env, struct hutch_pair pair)
{
    struct hutch_pair *items = mem_resize((void *)env->items, env->count + 1, sizeof *items);
    size_t at = 0;

    while (at < env->count && !text_equal(items[at].key, pair.key))
        at++;
    items[at] = pair;
    *env = (struct hutch_pairs){items, MAX(env->count, at + 1)};
}

static const char *unless_empty(json_t *text)
{
    return json_string_length(text) ? json_string_value(text) : NULL;
}

static int read_config(json_t *object, struct hutch_image_config *config, struct error *err)
{
    struct hutch_strings variables;

    if (!oci_words(json_object_get(object, "Env"), &variables) ||
        !oci_words(json_object_get(object, "Entrypoint"), &config->entrypoint) ||
        !oci_words(json_object_get(object, "Cmd"), &config->cmd))
        return invalid(err, "its Env, Entrypoint or Cmd is not a list of strings");
    for (size_t i = 0; i < variables.count; i++) {
        const char *text = variables.items[i], *equals = strchr(text, '=');

        if (equals && equals != text)
            set_variable(
                &config->env,
                (struct hutch_pair){mem_printf("%.*s", (int)(equals - text), text), equals + 1});
    }
    /* This is how an image cancels its base's. */
    if (config->entrypoint.count == 1 && !config->entrypoint.items[0][0])
        config->entrypoint.count = 0;
    config->user = unless_empty(json_object_get(object, "User"));
    config->cwd = unless_empty(json_object_get(object, "WorkingDir"));
    return 0;
}

static int read_configuration(json_t *configuration, size_t layer_count, struct recipe *recipe,
                              struct error *err)
{
    json_t *diff_ids = json_object_get(json_object_get(configuration, "rootfs"), "diff_ids");

    if (!configuration || oci_check_platform(configuration, err) < 0)
        return -1;
    if (layer_count > OCI_LAYERS_MAX)
        return error_set(err, HUTCH_ERR_TOO_LARGE, "it has over %d layers", OCI_LAYERS_MAX);
    if (json_array_size(diff_ids) != layer_count)
        return invalid(err, "its manifest has %zu layers, and its configuration %zu", layer_count,
                       json_array_size(diff_ids));
    recipe->layer_count = layer_count;
    for (size_t i = 0; i < layer_count; i++)
        recipe->layers[i].diff_id = json_string_value(json_array_get(diff_ids, i)) ?: "";
    return read_config(json_object_get(configuration, "config"), &recipe->config, err);
}

void recipe_amend(struct recipe *recipe, const struct hutch_image_config *changes)
{
    struct hutch_image_config *config = &recipe->config;

    for (size_t i = 0; i < changes->env.count; i++)
        set_variable(&config->env, changes->env.items[i]);
    config->user = changes->user ?: config->user;
    config->cwd = changes->cwd ?: config->cwd;
    config->start = changes->start;
    if (changes->entrypoint.count)
        config->entrypoint = changes->entrypoint;
    if (changes->entrypoint.count || changes->cmd.count)
        config->cmd = changes->cmd;
    recipe->digest = NULL; /* it is no longer that image */
}

/* Archives of several images. */

/* What an entry of index.json or manifest.json is called, as an array. */
static json_t *names_of(json_t *entry)
{
    json_t *notes = json_object_get(entry, "annotations");

    return json_object_get(entry, "RepoTags")
               ?: json_pack("[O*, O*]", json_object_get(notes, "org.opencontainers.image.ref.name"),
                            json_object_get(notes, "io.containerd.image.name"));
}

static bool agree_on(json_t *a, json_t *b, const char *key)
{
    return json_equal(json_object_get(a, key), json_object_get(b, key));
}

/* In index.json, entries of one name, or of none, are one image's platforms. */
static bool is_one_image(json_t *a, json_t *b)
{
    if (json_object_get(a, "Config"))
        return agree_on(a, b, "Config");
    return agree_on(a, b, "digest") || json_equal(names_of(a), names_of(b));
}

/* Returns those of that name. Without a name, all must be one image, or one's platforms. */
static json_t *narrow(json_t *entries, const char *pick, struct error *err)
{
    json_t *chosen = json_array(), *first = json_array_get(entries, 0), *entry, *name;
    auto_buf struct buf known = {0};
    bool several = false;
    size_t i, j;

    json_array_foreach (entries, i, entry) {
        json_t *names = names_of(entry);
        bool wanted = !pick;

        json_array_foreach (names, j, name) {
            buf_printf(&known, "%s%s", known.size ? ", " : "", json_string_value(name) ?: "");
            wanted |= pick && reference_equal(pick, json_string_value(name) ?: "");
        }
        several |= !is_one_image(entry, first);
        if (wanted)
            json_array_append(chosen, entry);
    }
    if (!pick && several && known.size == 0)
        (void)invalid(err, "it holds several images, and none has a name to pick it by");
    else if (!pick && several)
        (void)invalid(err, "it holds several images; pick one of: %.300s", buf_text(&known));
    else if (pick && json_array_size(chosen) == 0)
        (void)invalid(err, "it holds no image named '%.100s', but: %.300s", pick, buf_text(&known));
    else
        return chosen;
    return NULL;
}

/* The formats. */

static int read_layout(struct tree *archive, const char *pick, struct recipe *recipe,
                       struct error *err)
{
    json_t *document = read_file(archive, "index.json", err), *entries, *layers;
    struct oci_descriptor next;

    if (!document || !(entries = narrow(json_object_get(document, "manifests"), pick, err)))
        return -1;
    document = json_pack("{s:o}", "manifests", entries);
    for (int depth = 0; oci_is_index(document); depth++) {
        if (depth > OCI_NESTING_MAX)
            return invalid(err, "its indexes are nested too deeply");
        if (oci_choose(document, &next, err) < 0 || !(document = read_blob(archive, next, err)))
            return -1;
        recipe->digest = recipe->digest ?: next.digest;
    }

    layers = oci_manifest(document, &next, err);
    if (!layers ||
        read_configuration(read_blob(archive, next, err), json_array_size(layers), recipe, err) < 0)
        return -1;
    for (size_t i = 0; i < recipe->layer_count; i++) {
        if (oci_descriptor(json_array_get(layers, i), &next, err) < 0 ||
            find_blob(archive, next, &recipe->layers[i].blob, err) < 0)
            return error_wrap(err, "layer %zu", i + 1);
        recipe->layers[i].name = next.digest;
    }
    return 0;
}

/* Only the name of the configuration's file tells its digest. */
static json_t *read_saved_configuration(struct tree *archive, const char *path, struct error *err)
{
    struct extent file;
    const char *digest;

    if (find_file(archive, path, &file, err) < 0)
        return NULL;
    digest = fs_path(DIGEST_PREFIX "%.64s", basename(path));
    if (oci_digits(digest) && verify(archive, file, digest, err) < 0)
        return NULL;
    return parse(archive, file, path, err);
}

static int read_saved(struct tree *archive, const char *pick, struct recipe *recipe,
                      struct error *err)
{
    json_t *entries = read_file(archive, "manifest.json", err), *layers;
    const char *configuration;

    if (!entries || !(entries = narrow(entries, pick, err)))
        return -1;
    if (json_unpack(entries, "[{s:s, s:o}]", "Config", &configuration, "Layers", &layers) < 0)
        return invalid(err, "manifest.json describes no image");
    if (read_configuration(read_saved_configuration(archive, configuration, err),
                           json_array_size(layers), recipe, err) < 0)
        return -1;
    for (size_t i = 0; i < recipe->layer_count; i++) {
        struct layer *layer = &recipe->layers[i];

        layer->name = json_string_value(json_array_get(layers, i));
        if (find_file(archive, layer->name, &layer->blob, err) < 0)
            return -1;
    }
    return 0;
}

int recipe_read(struct tree *archive, enum hutch_image_format format, const char *pick,
                struct recipe *recipe, struct error *err)
{
    return (format == HUTCH_IMAGE_FORMAT_OCI ? read_layout : read_saved)(archive, pick, recipe,
                                                                         err);
}

/* Docker now writes both, but its index may list platforms that it has left out. */
enum hutch_image_format recipe_guess_format(struct tree *archive)
{
    struct error ignored;
    json_t *saved = read_file(archive, "manifest.json", &ignored);

    if (json_object_get(json_array_get(saved, 0), "Layers"))
        return HUTCH_IMAGE_FORMAT_DOCKER;
    if (tree_find(archive, "oci-layout", true))
        return HUTCH_IMAGE_FORMAT_OCI;
    /* Such an archive must not pass for a root because its manifest is damaged. */
    return tree_find(archive, "manifest.json", true) && tree_find(archive, "repositories", true)
               ? HUTCH_IMAGE_FORMAT_DOCKER
               : HUTCH_IMAGE_FORMAT_ROOT;
}
