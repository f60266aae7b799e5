#include "image/image.h"

#include "base/mem.h"
#include "base/text.h"
#include "image/record.h"
#include "rpc/value.h"

#include <fcntl.h>
#include <sys/file.h>

#define NAMES_SHOWN_SIZE 200

void image_free(struct image *image)
{
    if (!image)
        return;
    if (image->hold > 0)
        close(image->hold);
    list_remove(&image->node);
    rpc_value_free(image->info);
    free(image->name);
    free(image->path);
    free(image->tenants_id);
    free(image);
}

void image_list_fini(struct list *images)
{
    list_each (image, images, struct image, node)
        image_free(image);
}

static void insert_in_order(struct list *images, struct image *image)
{
    list_each (other, images, struct image, node) {
        int order = strcmp(image->info->name, other->info->name);

        if (order == 0) {
            image_free(image);
            return;
        }
        if (order < 0) {
            images = &other->node;
            break;
        }
    }
    list_append(images, &image->node);
}

int image_list(const char *state_dir, const char *tenant, struct list *images, struct error *err)
{
    auto_images struct list found = LIST_INITIALIZER(found);

    if ((tenant && record_read_all(state_dir, tenant, &found, err) < 0) ||
        record_read_all(state_dir, NULL, &found, err) < 0)
        return -1;
    list_each (image, &found, struct image, node) {
        list_remove(&image->node);
        insert_in_order(images, image);
    }
    return 0;
}

static bool has_digits(const char *digest, const char *digits)
{
    return digest && digits[0] && text_starts(digest + strlen(DIGEST_PREFIX), digits);
}

bool image_matches(const struct image *image, const struct reference *reference)
{
    const struct hutch_image *info = image->info;
    struct reference own;
    struct error err;

    if (has_digits(info->digest, reference->digest))
        return reference_parse(info->name, &own, &err) == 0 &&
               text_equal(own.repository, reference->repository);
    return text_equal(info->name, reference->name) || has_digits(info->id, reference->id) ||
           has_digits(info->digest, reference->id);
}

static int not_found(const struct list *images, const char *name, struct error *err)
{
    auto_buf struct buf list = {0};

    list_each (image, images, struct image, node) {
        if (list.size > NAMES_SHOWN_SIZE) {
            buf_printf(&list, " and more");
            break;
        }
        buf_printf(&list, "%s%s", list.size ? ", " : "", image->info->name);
    }
    if (list.size == 0)
        return error_set(err, HUTCH_ERR_IMAGE_NOT_FOUND,
                         "no image is named '%s', and there are none yet; run `hutch setup`", name);
    return error_set(
        err, HUTCH_ERR_IMAGE_NOT_FOUND,
        "no image is named '%s'; `hutch image pull` fetches one, and the images are: %s", name,
        buf_text(&list));
}

static int search(const char *state_dir, const char *tenant, const char *name,
                  const struct reference *reference, struct image **found, struct error *err)
{
    auto_images struct list images = LIST_INITIALIZER(images);
    struct image *match = NULL;

    if (image_list(state_dir, tenant, &images, err) < 0)
        return -1;
    list_each (image, &images, struct image, node) {
        if (!image_matches(image, reference))
            continue;
        if (match && !text_equal(match->info->id, image->info->id))
            return error_set(err, HUTCH_ERR_INVALID_ARGUMENT, "'%s' could be %s or %s", name,
                             match->info->name, image->info->name);
        match = match ?: image;
    }
    if (!match)
        return not_found(&images, name, err);
    list_remove(&match->node);
    *found = match;
    return 0;
}

/* A name costs one file or two, however many there are. */
static int look_up(const char *state_dir, const char *tenant, const char *name,
                   struct image **found, struct error *err)
{
    struct reference reference;

    if (reference_parse(name, &reference, err) < 0 ||
        (tenant && record_read(state_dir, tenant, reference.name, found, err) < 0) ||
        (!*found && record_read(state_dir, NULL, reference.name, found, err) < 0))
        return -1;
    return *found ? 0 : search(state_dir, tenant, name, &reference, found, err);
}

/* Collection unlinks a file while it has the lock. Whoever else may have it is not waited for. */
static int hold(struct image *image)
{
    image->hold = open(image->path, O_RDONLY | O_CLOEXEC);
    if (image->hold < 0)
        return -1;
    flock(image->hold, LOCK_SH | LOCK_NB);
    return access(image->path, R_OK);
}

struct image *image_find(const char *state_dir, const char *tenant, const char *name,
                         struct error *err)
{
    /* The name may move, and its file go, between the two steps. */
    for (int tries = 2; tries > 0; tries--) {
        auto_image struct image *image = NULL;

        if (look_up(state_dir, tenant, name, &image, err) < 0)
            return NULL;
        image->name = mem_strdup(name);
        if (hold(image) == 0)
            return take_ptr(image);
        if (errno != ENOENT)
            (void)error_sys(err, "cannot open %s", image->path);
        else
            (void)error_set(err, HUTCH_ERR_IMAGE_NOT_FOUND,
                            "the image '%s' has lost its file, %s; %s", name, image->path,
                            image->info->stock ? "run `hutch setup`" : "import it again");
    }
    return NULL;
}
