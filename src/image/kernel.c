#include "image/kernel.h"

#include "base/fs.h"
#include "base/mem.h"
#include "base/text.h"
#include "image/bzimage.h"
#include "image/description.h"
#include "image/modules.h"
#include "image/publish.h"
#include "image/unpack.h"

#include <ctype.h>
#include <stdio.h>

/* Older kernels are not told by a microVM that they have been cloned (VMGenID). */
#define OLDEST_RELEASE "6.12"

#define PACKAGED_KERNEL "boot/vmlinuz-"
#define SPARE_MODULE "vsock_loopback"

static const struct {
    const char *name;
    bool optional;
} guest_modules[] = {
    /* In the kernels that have it, ext4 and EROFS need it without naming it as a dependency. */
    {"crc32c_generic", .optional = true},
    {"virtio_mmio"},
    {"virtio_blk"},
    {"virtio_console"},
    {"ext4"},
    {"erofs"},
    {"overlay"},
    {"virtio_net"},
    {"vmw_vsock_virtio_transport"},
};

struct package {
    char *release;
    struct buf vmlinux;
    struct modules modules;
};

int kernel_load(const char *state_dir, struct kernel *kernel, struct error *err)
{
    const char *folder = fs_path("%s/" KERNEL_FOLDER, state_dir);
    const char *release, *digest, *package_digest;
    json_auto_t *description = NULL;

    if (access(folder, F_OK) < 0 && errno == ENOENT)
        return error_set(err, HUTCH_ERR_NOT_FOUND,
                         "there is no guest kernel yet; run `hutch setup --state-dir %s`",
                         state_dir);
    description = description_read(fs_path("%s/" KERNEL_DESCRIPTION, folder), err);
    if (!description && err->errnum == EACCES)
        return -1;
    if (!description ||
        json_unpack(description, "{s:s, s:s, s:s}", "release", &release, "digest", &digest,
                    "package_digest", &package_digest) < 0 ||
        access(fs_path("%s/" KERNEL_FILE, folder), R_OK) < 0)
        return error_set(err, HUTCH_ERR_INTERNAL,
                         "%s holds no guest kernel that this hutch can use; move it away and run "
                         "`hutch setup` again",
                         folder);
    snprintf(kernel->release, sizeof kernel->release, "%s", release);
    snprintf(kernel->digest, sizeof kernel->digest, "%s", digest);
    snprintf(kernel->package_digest, sizeof kernel->package_digest, "%s", package_digest);
    return 0;
}

int kernel_check_release(const char *release, struct error *err)
{
    if (!isdigit((unsigned char)release[0]) || strverscmp(release, OLDEST_RELEASE) < 0)
        return error_set(err, HUTCH_ERR_INVALID_ARGUMENT,
                         "Linux %s is too old: guests need " OLDEST_RELEASE " or later", release);
    return 0;
}

static void package_fini(struct package *package)
{
    free(package->release);
    buf_fini(&package->vmlinux);
    modules_fini(&package->modules);
}

static int on_file(void *arg, const char *path, struct buf *contents, struct error *err)
{
    struct package *package = arg;

    if (package->release || !text_starts(path, PACKAGED_KERNEL)) {
        modules_offer(&package->modules, path, contents);
        return 0;
    }
    package->release = mem_strdup(path + strlen(PACKAGED_KERNEL));
    if (kernel_check_release(package->release, err) < 0)
        return -1;
    return bzimage_extract(contents, &package->vmlinux, err);
}

static int package_read(struct package *package, const char *deb, struct error *err)
{
    if (unpack_deb(deb, on_file, package, err) < 0)
        return -1;
    if (!package->release)
        return error_set(err, HUTCH_ERR_INVALID_ARGUMENT,
                         "it has no /" PACKAGED_KERNEL "*; if it is a meta-package, use the "
                         "package that it depends on");
    for (size_t i = 0; i < ARRAY_SIZE(guest_modules); i++) {
        const char *name = guest_modules[i].name;

        if (guest_modules[i].optional && !modules_find(&package->modules, name))
            continue;
        if (modules_choose(&package->modules, name, err) < 0)
            return -1;
    }
    return 0;
}

/* Writes one file, and adds a line that stands for it to `manifest`. */
static int write_part(const char *folder, const char *name, const struct buf *contents,
                      struct buf *manifest, struct error *err)
{
    char digest[DIGEST_SIZE];

    digest_bytes(contents->data, contents->size, digest);
    buf_printf(manifest, "%s %s\n", digest, name);
    return fs_replace(fs_path("%s/%s", folder, name), contents->data, contents->size, 0444, err);
}

static int write_boot_parts(const struct package *package, const char *folder,
                            char digest[DIGEST_SIZE], struct error *err)
{
    auto_buf struct buf manifest = {0};
    unsigned place = 0;

    if (fs_make_dirs(fs_path("%s/" KERNEL_MODULES, folder), 0755, err) < 0 ||
        write_part(folder, KERNEL_FILE, &package->vmlinux, &manifest, err) < 0)
        return -1;
    for (struct module *module = package->modules.chosen; module; module = module->next_chosen) {
        const char *name = fs_path(KERNEL_MODULES "/%02u-%s.ko", place++, module->name);

        if (write_part(folder, name, &module->contents, &manifest, err) < 0)
            return -1;
    }
    digest_bytes(manifest.data, manifest.size, digest);
    return 0;
}

static int write_spare_module(const struct package *package, const char *folder, struct error *err)
{
    const struct module *module = modules_find(&package->modules, SPARE_MODULE);
    auto_buf struct buf elf = {0};

    if (!module || module->built_in)
        return 0;
    if (unpack_bytes(module->contents.data, module->contents.size, &elf, err) < 0)
        return error_wrap(err, "cannot decompress " SPARE_MODULE);
    return fs_replace(fs_path("%s/" SPARE_MODULE ".ko", folder), elf.data, elf.size, 0444, err);
}

static int write_description(const struct kernel *kernel, const char *folder, struct error *err)
{
    json_auto_t *description =
        mem_check(json_pack("{s:s, s:s, s:s}", "release", kernel->release, "digest", kernel->digest,
                            "package_digest", kernel->package_digest));

    return description_write(fs_path("%s/" KERNEL_DESCRIPTION, folder), description, err);
}

static int put_in_place(const char *draft, const char *state_dir, struct error *err)
{
    auto_close int lock = publish_lock(fs_path("%s/" KERNEL_LOCK, state_dir), NULL, err);

    return lock < 0 ? -1 : publish(draft, fs_path("%s/" KERNEL_FOLDER, state_dir), err);
}

int kernel_install(const char *state_dir, const char *deb, const char *scratch,
                   struct kernel *kernel, struct error *err)
{
    const char *draft = fs_path("%s/" KERNEL_FOLDER, scratch);
    auto_with(package_fini) struct package package = {0};

    if (package_read(&package, deb, err) < 0)
        return error_wrap(err, "cannot use %s", deb);
    snprintf(kernel->release, sizeof kernel->release, "%s", package.release);
    text_repair(kernel->release);
    if (digest_file(deb, kernel->package_digest, err) < 0 ||
        write_boot_parts(&package, draft, kernel->digest, err) < 0 ||
        write_spare_module(&package, draft, err) < 0 || write_description(kernel, draft, err) < 0)
        return -1;
    return put_in_place(draft, state_dir, err);
}

int kernel_adopt(const char *state_dir, const char *scratch, struct kernel *kernel,
                 struct error *err)
{
    if (kernel_load(scratch, kernel, err) < 0)
        return error_set(err, HUTCH_ERR_INVALID_ARGUMENT,
                         "this hutch cannot read its " KERNEL_DESCRIPTION);
    if (kernel_check_release(kernel->release, err) < 0)
        return -1;
    return put_in_place(fs_path("%s/" KERNEL_FOLDER, scratch), state_dir, err);
}
