#include "image/catalog.h"

#include "base/fs.h"
#include "base/log.h"
#include "base/map.h"
#include "base/text.h"
#include "image/publish.h"
#include "image/record.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>

struct census {
    const char *state_dir;
    struct list images;
    catalog_visit_fn *visit;
    void *arg;
};

static int take_turn(const char *state_dir, struct error *err)
{
    const char *path = fs_path(RECORD_ROOTS, state_dir);
    auto_close int fd = -1;

    if (fs_make_dirs(path, 0755, err) < 0)
        return -1;
    fd = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (fd < 0 || TEMP_FAILURE_RETRY(flock(fd, LOCK_EX)) < 0)
        return error_sys(err, "cannot lock %s", path);
    return take_fd(&fd);
}

static int count_tenant(void *arg, const char *tenant, struct error *err)
{
    struct census *census = arg;

    return record_read_all(census->state_dir, tenant, &census->images, err);
}

static int sweep_root(void *arg, const char *file, struct error *err)
{
    struct census *census = arg;
    const char *path = fs_path(RECORD_ROOTS "/%s", census->state_dir, file);
    auto_close int fd = -1;

    list_each (image, &census->images, struct image, node) {
        if (text_equal(basename(image->path), file))
            return 0;
    }
    fd = open(path, O_RDONLY | O_CLOEXEC);
    return fd >= 0 && flock(fd, LOCK_EX | LOCK_NB) == 0 ? census->visit(census->arg, path, err) : 0;
}

/* A record that cannot be read might point anywhere, so then nothing goes. */
static int each_unnamed(const char *state_dir, catalog_visit_fn *visit, void *arg,
                        struct error *err)
{
    struct census census = {state_dir, LIST_INITIALIZER(census.images), visit, arg};
    int result = count_tenant(&census, NULL, err)
                     ?: fs_each(fs_path(RECORD_TENANTS, state_dir), count_tenant, &census, err)
                     ?: fs_each(fs_path(RECORD_ROOTS, state_dir), sweep_root, &census, err);

    image_list_fini(&census.images);
    return result;
}

int catalog_each_unnamed(const char *state_dir, catalog_visit_fn *visit, void *arg,
                         struct error *err)
{
    auto_close int turn = take_turn(state_dir, err);

    return turn < 0 ? -1 : each_unnamed(state_dir, visit, arg, err);
}

static int remove_root(void *arg, const char *path, struct error *err)
{
    return fs_remove(path, err);
}

/* The change itself stands or falls without this. */
static void tidy(const char *state_dir)
{
    struct error err;

    if (each_unnamed(state_dir, remove_root, NULL, &err) < 0)
        log_warn("images not collected", "error", err.message);
}

void catalog_collect(const char *state_dir)
{
    struct error ignored;
    auto_close int turn = take_turn(state_dir, &ignored);

    if (turn >= 0)
        tidy(state_dir);
}

static int count_file(void *count, const char *file, struct error *err)
{
    ++*(size_t *)count;
    return 0;
}

static int check_room(const char *state_dir, const char *tenant, const char *name,
                      struct error *err)
{
    auto_image struct image *old = NULL;
    char folder[PATH_MAX];
    size_t count = 0;

    if (fs_each(record_folder(folder, state_dir, tenant), count_file, &count, err) < 0)
        return -1;
    if (count < CATALOG_NAMES_MAX || (record_read(state_dir, tenant, name, &old, err) == 0 && old))
        return 0;
    return error_set(err, HUTCH_ERR_TOO_LARGE,
                     "there are %d image names already; remove some with `hutch image rm`",
                     CATALOG_NAMES_MAX);
}

static struct image *point(const char *state_dir, const char *tenant, struct hutch_image info,
                           const char *root_digest, struct error *err)
{
    struct reference reference;

    if (reference_parse_name(info.name, &reference, err) < 0)
        return NULL;
    if (reference.digest[0] &&
        !text_equal(info.digest, fs_path(DIGEST_PREFIX "%s", reference.digest))) {
        (void)error_set(err, HUTCH_ERR_INVALID_ARGUMENT,
                        "%s names a digest, but that of the image is %s", info.name,
                        info.digest ?: "not known");
        return NULL;
    }
    info.name = reference.name;
    if (check_room(state_dir, tenant, info.name, err) < 0 ||
        record_write(state_dir, tenant, &info, root_digest, err) < 0)
        return NULL;
    return image_find(state_dir, tenant, info.name, err);
}

/* Leaves out what only the name `leaving` has, and the root `coming`. Either may be NULL. */
static int measure(const char *state_dir, const char *tenant, const char *leaving,
                   const char *coming, uint64_t *bytes, struct error *err)
{
    auto_images struct list images = LIST_INITIALIZER(images);
    auto_with(map_fini) struct map seen = {0};

    *bytes = 0;
    if (record_read_all(state_dir, tenant, &images, err) < 0)
        return -1;
    list_each (image, &images, struct image, node) {
        if (text_equal(image->info->name, leaving) || text_equal(image->digest, coming) ||
            map_get(&seen, map_text(image->digest)))
            continue;
        map_put(&seen, map_text(image->digest), image);
        *bytes += image->info->size;
    }
    return 0;
}

int catalog_measure(const char *state_dir, const char *tenant, uint64_t *bytes, struct error *err)
{
    return measure(state_dir, tenant, NULL, NULL, bytes, err);
}

static int check_space(const char *state_dir, const char *tenant, const char *name,
                       const char *path, const char *digest, uint64_t space, struct error *err)
{
    struct reference reference;
    struct stat root;
    uint64_t used;

    if (space == UINT64_MAX)
        return 0;
    if (stat(path, &root) < 0)
        return error_sys(err, "cannot measure %s", path);
    if (reference_parse_name(name, &reference, err) < 0 ||
        measure(state_dir, tenant, reference.name, digest, &used, err) < 0)
        return -1;
    if (used + (uint64_t)root.st_size > space)
        return error_set(
            err, (uint64_t)root.st_size > space ? HUTCH_ERR_TOO_LARGE : HUTCH_ERR_QUOTA_EXCEEDED,
            "tenant '%s' has a quota of %llu MiB for image_space, has used %llu MiB, "
            "and needs %llu MiB more; see 'hutch tenant'",
            tenant, space / MiB, used / MiB, ((uint64_t)root.st_size + MiB - 1) / MiB);
    return 0;
}

struct image *catalog_add(const char *state_dir, const char *tenant, const struct hutch_image *info,
                          const char *path, uint64_t space, struct error *err)
{
    auto_close int turn = -1;
    struct image *image = NULL;
    char digest[DIGEST_SIZE];

    if (chmod(path, 0444) < 0) {
        (void)error_sys(err, "cannot protect %s", path);
        return NULL;
    }
    /* What is slow comes before the turn. */
    if (digest_file(path, digest, err) < 0 || publish_flush(path, err) < 0)
        return NULL;
    turn = take_turn(state_dir, err);
    if (turn < 0 || check_space(state_dir, tenant, info->name, path, digest, space, err) < 0)
        return NULL;
    if (publish_link(path, fs_path(RECORD_ROOT, state_dir, digest), err) == 0)
        image = point(state_dir, tenant, *info, digest, err);
    tidy(state_dir);
    return image;
}

struct image *catalog_tag(const char *state_dir, const char *tenant, const char *source,
                          const char *name, struct error *err)
{
    auto_close int turn = take_turn(state_dir, err);
    auto_image struct image *old = turn < 0 ? NULL : image_find(state_dir, tenant, source, err);
    struct hutch_image info;
    struct image *image;

    if (!old)
        return NULL;
    info = *old->info;
    info.name = name;
    image = point(state_dir, tenant, info, old->digest, err);
    tidy(state_dir);
    return image;
}

/* Says why a reference that matches none of the tenant's own names cannot be removed. */
static int refuse_removal(const char *state_dir, const char *tenant, const char *name,
                          struct error *err)
{
    auto_image struct image *stock = image_find(state_dir, tenant, name, err);

    if (!stock)
        return -1;
    return error_set(err, HUTCH_ERR_PERMISSION_DENIED,
                     "%s is a stock image, which all tenants share", stock->info->name);
}

int catalog_remove(const char *state_dir, const char *tenant, const char *name,
                   struct list *removed, struct error *err)
{
    auto_images struct list images = LIST_INITIALIZER(images);
    auto_close int turn = take_turn(state_dir, err);
    struct reference reference;

    if (turn < 0 || reference_parse(name, &reference, err) < 0 ||
        image_list(state_dir, tenant, &images, err) < 0)
        return -1;
    list_each (image, &images, struct image, node) {
        if (image->info->stock || !image_matches(image, &reference))
            continue;
        if (record_remove(state_dir, tenant, image->info->name, err) < 0)
            return -1;
        list_remove(&image->node);
        list_append(removed, &image->node);
    }
    if (list_empty(removed))
        return refuse_removal(state_dir, tenant, name, err);
    tidy(state_dir);
    return 0;
}
