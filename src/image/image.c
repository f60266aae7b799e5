/*
 * Contents and names are kept apart, so that a name can move and several can share one file:
 *
 *     images/sha256/DIGEST.erofs
 *     images/names/NAME.json
 */
#include "image/image.h"

#include "base/fs.h"
#include "base/mem.h"
#include "base/text.h"
#include "image/description.h"
#include "image/publish.h"

#include <stdio.h>
#include <sys/stat.h>

#define CONTENTS "%s/images/sha256"
#define NAMES "%s/images/names"
#define CONTENT_FILE CONTENTS "/%s.erofs"
#define NAME_FILE NAMES "/%s.json"

static int list_name(void *arg, const char *file, struct error *err)
{
    const char *suffix = strrchr(file, '.');
    struct buf *list = arg;

    if (text_equal(suffix, ".json"))
        buf_printf(list, "%s%.*s", list->size ? ", " : "", (int)(suffix - file), file);
    return 0;
}

static int not_found(const char *state_dir, const char *name, struct error *err)
{
    auto_buf struct buf list = {0};

    if (fs_each(fs_path(NAMES, state_dir), list_name, &list, err) < 0)
        return -1;
    if (list.size == 0)
        return error_set(err, HUTCH_ERR_IMAGE_NOT_FOUND,
                         "no image is named '%s', and there are none yet; run `hutch setup`", name);
    return error_set(err, HUTCH_ERR_IMAGE_NOT_FOUND, "no image is named '%s'; the images are: %s",
                     name, buf_text(&list));
}

static bool parse_env(json_t *object, struct hutch_pairs *env)
{
    struct hutch_pair *items = mem_zalloc((json_object_size(object) + 1) * sizeof *items);
    const char *key;
    json_t *value;

    env->items = items;
    json_object_foreach(object, key, value)
    {
        if (!json_is_string(value))
            return false;
        items[env->count++] =
            (struct hutch_pair){mem_strdup(key), mem_strdup(json_string_value(value))};
    }
    return json_is_object(object);
}

static int read_image(const char *state_dir, struct image *image, struct error *err)
{
    const char *path = fs_path(NAME_FILE, state_dir, image->name);
    const char *digest, *user = NULL, *cwd = NULL;
    json_auto_t *description = NULL;
    json_t *env;

    if (!text_is_name(image->name) || strlen(image->name) > NAME_MAX - strlen(".json"))
        return not_found(state_dir, image->name, err);
    description = description_read(path, err);
    if (!description)
        return err->errnum == ENOENT ? not_found(state_dir, image->name, err) : -1;
    if (json_unpack(description, "{s:s, s:o, s?s, s?s}", "digest", &digest, "env", &env, "user",
                    &user, "cwd", &cwd) < 0 ||
        !digest_is_valid(digest) || !parse_env(env, &image->env))
        return error_set(err, HUTCH_ERR_INTERNAL, "%s does not describe an image", path);

    memcpy(image->digest, digest, DIGEST_SIZE);
    image->path = mem_printf(CONTENT_FILE, state_dir, digest);
    image->user = mem_strdup(user);
    image->cwd = mem_strdup(cwd);
    if (access(image->path, R_OK) < 0)
        return error_set(err, HUTCH_ERR_IMAGE_NOT_FOUND,
                         "the image '%s' has lost its file, %s; run `hutch setup`", image->name,
                         image->path);
    return 0;
}

struct image *image_load(const char *state_dir, const char *name, struct error *err)
{
    struct image *image = mem_new(struct image);

    image->name = mem_strdup(name);
    if (read_image(state_dir, image, err) < 0) {
        image_free(image);
        return NULL;
    }
    return image;
}

void image_free(struct image *image)
{
    if (!image)
        return;
    for (size_t i = 0; i < image->env.count; i++) {
        free((char *)image->env.items[i].key);
        free((char *)image->env.items[i].value);
    }
    free((void *)image->env.items);
    free(image->name);
    free(image->path);
    free(image->user);
    free(image->cwd);
    free(image);
}

static json_t *describe(const struct image *image)
{
    json_t *env = json_object();

    for (size_t i = 0; i < image->env.count; i++)
        json_object_set_new(env, image->env.items[i].key, json_string(image->env.items[i].value));
    return mem_check(json_pack("{s:s, s:o, s:s*, s:s*}", "digest", image->digest, "env", env,
                               "user", image->user, "cwd", image->cwd));
}

int image_add(const char *state_dir, struct image *image, struct error *err)
{
    const char *draft = fs_path("%s.json", image->path);
    json_auto_t *description = NULL;

    if (digest_file(image->path, image->digest, err) < 0)
        return -1;
    if (chmod(image->path, 0444) < 0)
        return error_sys(err, "cannot protect %s", image->path);
    description = describe(image);
    if (description_write(draft, description, err) < 0 ||
        fs_make_dirs(fs_path(CONTENTS, state_dir), 0755, err) < 0 ||
        fs_make_dirs(fs_path(NAMES, state_dir), 0755, err) < 0 ||
        publish(image->path, fs_path(CONTENT_FILE, state_dir, image->digest), err) < 0)
        return -1;
    return publish(draft, fs_path(NAME_FILE, state_dir, image->name), err);
}
