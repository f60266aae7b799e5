#include "image/record.h"

#include "base/fs.h"
#include "base/mem.h"
#include "base/text.h"
#include "image/description.h"
#include "image/oci.h"
#include "image/publish.h"
#include "rpc/encode.h"
#include "rpc/schema.h"
#include "rpc/value.h"

#include <stdio.h>
#include <sys/stat.h>

#define SUFFIX ".json"

struct shelf {
    const char *state_dir, *tenant;
    struct list *images;
};

const char *record_folder(char path[PATH_MAX], const char *state_dir, const char *tenant)
{
    if (!tenant)
        return fs_format_path(path, RECORD_IMAGES "/names", state_dir);
    return fs_format_path(path, RECORD_TENANTS "/%s", state_dir, tenant);
}

static const char *locate(char path[PATH_MAX], const char *state_dir, const char *tenant,
                          const char *name)
{
    char folder[PATH_MAX], hash[DIGEST_SIZE];

    digest_bytes(name, strlen(name), hash);
    return fs_format_path(path, "%s/%s" SUFFIX, record_folder(folder, state_dir, tenant),
                          tenant ? hash : name);
}

static json_t *describe_words(struct hutch_strings words)
{
    json_t *array = words.count ? json_array() : NULL;

    for (size_t i = 0; i < words.count; i++)
        json_array_append_new(array, json_string(words.items[i]));
    return array;
}

static json_t *describe_start(const struct hutch_image_start *start)
{
    if (!start)
        return NULL;
    return json_pack("{s:o, s:o*, s:I}", "command", describe_words(start->command), "ready",
                     describe_words(start->ready), "timeout_ms", (json_int_t)start->timeout_ms);
}

/* An image's id is the digest of this, so a new key must be left out where it says nothing. */
static json_t *describe(const char *root_digest, const struct hutch_image_config *config)
{
    json_t *env = json_object();

    for (size_t i = 0; i < config->env.count; i++)
        json_object_set_new(env, config->env.items[i].key, json_string(config->env.items[i].value));
    return mem_check(json_pack(
        "{s:s, s:o, s:s*, s:s*, s:o*, s:o*, s:o*}", "digest", root_digest, "env", env, "user",
        config->user, "cwd", config->cwd, "entrypoint", describe_words(config->entrypoint), "cmd",
        describe_words(config->cmd), "start", describe_start(config->start)));
}

static char *identify(const char *root_digest, const struct hutch_image_config *config)
{
    json_auto_t *description = describe(root_digest, config);
    auto_free char *text = mem_check(json_dumps(description, JSON_COMPACT | JSON_SORT_KEYS));
    char digest[DIGEST_SIZE];

    digest_bytes(text, strlen(text), digest);
    return mem_printf(DIGEST_PREFIX "%s", digest);
}

static bool parse_env(json_t *object, struct hutch_pairs *env)
{
    size_t count = json_object_size(object);
    struct hutch_pair *items = count ? mem_zalloc(count * sizeof *items) : NULL;
    const char *key;
    json_t *value;

    env->items = items;
    json_object_foreach (object, key, value) {
        if (!items || !json_is_string(value))
            return false;
        items[env->count++] = (struct hutch_pair){key, json_string_value(value)};
    }
    return json_is_object(object);
}

static bool parse_start(json_t *object, struct hutch_image_start *start)
{
    start->timeout_ms = (uint32_t)json_integer_value(json_object_get(object, "timeout_ms"));
    return oci_words(json_object_get(object, "command"), &start->command) &&
           oci_words(json_object_get(object, "ready"), &start->ready);
}

static void start_fini(struct hutch_image_start *start)
{
    free((void *)start->command.items);
    free((void *)start->ready.items);
}

/* Completes `info` from the description, and gives `image` a copy. */
static bool parse(json_t *description, const char *state_dir, struct hutch_image info,
                  struct image *image)
{
    auto_with(oci_config_fini) struct hutch_image_config config = {0};
    auto_with(start_fini) struct hutch_image_start start = {0};
    json_t *env, *entrypoint = NULL, *cmd = NULL;
    auto_buf struct buf encoded = {0};
    auto_free char *id = NULL;
    const char *root_digest;
    struct stat root;
    struct error err;

    if (json_unpack(description, "{s:s, s:o, s?s, s?s, s?o, s?o, s?s, s?s}", "digest", &root_digest,
                    "env", &env, "user", &config.user, "cwd", &config.cwd, "entrypoint",
                    &entrypoint, "cmd", &cmd, "name", &info.name, "source", &info.digest) < 0 ||
        !digest_is_valid(root_digest) || (info.digest && !oci_digits(info.digest)) ||
        !parse_env(env, &config.env) || !oci_words(entrypoint, &config.entrypoint) ||
        !oci_words(cmd, &config.cmd) || !parse_start(json_object_get(description, "start"), &start))
        return false;
    config.start = start.command.count ? &start : NULL;

    memcpy(image->digest, root_digest, DIGEST_SIZE);
    image->path = mem_printf(RECORD_ROOT, state_dir, root_digest);
    id = identify(root_digest, &config);
    info.id = id;
    info.size = stat(image->path, &root) == 0 ? (uint64_t)root.st_size : 0;
    info.config = &config;
    rpc_encode(&encoded, &rpc_type_image, &info);
    image->info = rpc_value_parse(&rpc_type_image, encoded.data, encoded.size, &err);
    return image->info != NULL;
}

static int read_file(const char *state_dir, const char *tenant, const char *path,
                     struct image **found, struct error *err)
{
    const char *file = basename(path);
    auto_free char *stem = mem_printf("%.*s", (int)(strlen(file) - strlen(SUFFIX)), file);
    json_auto_t *description = description_read(path, err);
    struct hutch_image info = {.name = stem, .stock = !tenant};
    auto_image struct image *image = mem_new(struct image);
    struct stat status;

    if (!description)
        return err->errnum == ENOENT || err->errnum == ENAMETOOLONG ? 0 : -1;
    if (stat(path, &status) == 0)
        info.named_ms = status.st_mtim.tv_sec * 1000ULL + status.st_mtim.tv_nsec / 1000000;
    if (!parse(description, state_dir, info, image))
        return error_set(err, HUTCH_ERR_INTERNAL, "%s does not describe an image", path);
    image->env = image->info->config->env;
    image->user = image->info->config->user;
    image->cwd = image->info->config->cwd;
    image->start = image->info->config->start;
    image->tenants_id = mem_printf("%s %s", image->info->id, tenant ?: "");
    *found = take_ptr(image);
    return 0;
}

int record_read(const char *state_dir, const char *tenant, const char *name, struct image **image,
                struct error *err)
{
    char path[PATH_MAX];

    if (!tenant && !text_is_name(name))
        return 0;
    return read_file(state_dir, tenant, locate(path, state_dir, tenant, name), image, err);
}

static int read_next(void *arg, const char *file, struct error *err)
{
    const struct shelf *shelf = arg;
    struct image *image = NULL;
    char folder[PATH_MAX];

    record_folder(folder, shelf->state_dir, shelf->tenant);
    if (text_equal(strrchr(file, '.'), SUFFIX) &&
        read_file(shelf->state_dir, shelf->tenant, fs_path("%s/%s", folder, file), &image, err) < 0)
        return -1;
    if (image)
        list_append(shelf->images, &image->node);
    return 0;
}

int record_read_all(const char *state_dir, const char *tenant, struct list *images,
                    struct error *err)
{
    char folder[PATH_MAX];

    return fs_each(record_folder(folder, state_dir, tenant), read_next,
                   &(struct shelf){state_dir, tenant, images}, err);
}

int record_write(const char *state_dir, const char *tenant, const struct hutch_image *info,
                 const char *root_digest, struct error *err)
{
    json_auto_t *description = describe(root_digest, info->config);
    char path[PATH_MAX];

    if (tenant)
        json_object_set_new(description, "name", json_string(info->name));
    if (info->digest)
        json_object_set_new(description, "source", json_string(info->digest));
    return fs_make_dirs(record_folder(path, state_dir, tenant), 0755, err)
               ?: description_write(locate(path, state_dir, tenant, info->name), description, err);
}

int record_remove(const char *state_dir, const char *tenant, const char *name, struct error *err)
{
    char path[PATH_MAX];

    return fs_remove(locate(path, state_dir, tenant, name), err)
               ?: publish_flush(record_folder(path, state_dir, tenant), err);
}
