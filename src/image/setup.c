#include "image/setup.h"

#include "base/arch.h"
#include "base/fs.h"
#include "base/text.h"
#include "image/apt.h"
#include "image/bundle.h"
#include "image/download.h"
#include "image/firecracker.h"
#include "image/image.h"
#include "image/kernel.h"
#include "image/kvm.h"
#include "image/progress.h"
#include "image/publish.h"
#include "image/stock.h"
#include "image/volume.h"

#include <sys/stat.h>
#include <sys/statvfs.h>

#define KERNEL_ROOM_MIB 160
#define FIRECRACKER_ROOM_MIB 32
#define FIRECRACKER_ARCHIVE_MAX (64 * MiB)

/* Stands for the last download that failed, so that not every later set-up waits for it again. */
#define FIRECRACKER_FAILED "firecracker.failed"

struct site {
    char state_dir[PATH_MAX], scratch[PATH_MAX]; /* absolute */
    const struct stock *images[STOCK_COUNT + 1]; /* those that are wanted, and NULL */
    bool changed;
};

static int count_entry(void *count, const char *name, struct error *err)
{
    ++*(size_t *)count;
    return 0;
}

/* Closes the folder to other users, unless it looks like one that was named by mistake. */
static int make_private(const char *path, struct error *err)
{
    struct stat status;
    size_t entries = 0;

    if (stat(path, &status) < 0)
        return error_sys(err, "cannot look at %s", path);
    if (!S_ISDIR(status.st_mode))
        return error_set(err, HUTCH_ERR_INVALID_ARGUMENT, "%s is not a folder", path);
    if (status.st_uid != 0)
        return error_set(err, HUTCH_ERR_PERMISSION_DENIED,
                         "%s does not belong to root; name a new folder with --state-dir", path);
    if ((status.st_mode & ALLPERMS) == 0700)
        return 0;
    if (fs_each(path, count_entry, &entries, err) < 0)
        return -1;
    if (entries > 0 && access(fs_path("%s/" KERNEL_FOLDER "/" KERNEL_DESCRIPTION, path), F_OK) < 0)
        return error_set(err, HUTCH_ERR_INVALID_ARGUMENT,
                         "%s holds other files and is open to other users; name a new folder with "
                         "--state-dir, or give this one mode 700",
                         path);
    return chmod(path, 0700) < 0 ? error_sys(err, "cannot set the mode of %s", path) : 0;
}

static int site_init(struct site *site, const char *state_dir, struct error *err)
{
    if (fs_make_dirs(state_dir, 0700, err) < 0 || make_private(state_dir, err) < 0)
        return -1;
    if (!realpath(state_dir, site->state_dir))
        return error_sys(err, "cannot find %s", state_dir);
    fs_format_path(site->scratch, "%s/setup.tmp", site->state_dir);
    return 0;
}

/* Starts a piece of work with an empty scratch folder, if the disk has room for it. */
static int site_begin(struct site *site, unsigned room_mib, struct error *err)
{
    unsigned long long free_mib;
    struct statvfs disk;

    site->changed = true;
    if (fs_remove(site->scratch, err) < 0)
        return -1;
    if (statvfs(site->state_dir, &disk) < 0)
        return error_sys(err, "cannot measure the free space in %s", site->state_dir);
    free_mib = disk.f_bavail * disk.f_frsize / MiB;
    if (free_mib < room_mib)
        return error_set(err, HUTCH_ERR_NO_SPACE, "it takes %u MiB, and %s has %llu MiB free",
                         room_mib, site->state_dir, free_mib);
    return fs_make_dirs(site->scratch, 0700, err);
}

static int fetch_kernel(struct site *site, char deb[PATH_MAX], struct error *err)
{
    char package[APT_NAME_SIZE];

    if (apt_find_kernel(package, err) < 0)
        return -1;
    progress_detail("downloading %s", package);
    return apt_download(package, site->scratch, deb, err);
}

static int ensure_kernel(struct site *site, const char *deb, struct error *err)
{
    char wanted[DIGEST_SIZE], fetched[PATH_MAX];
    struct kernel kernel;

    if (deb && digest_file(deb, wanted, err) < 0)
        return -1;
    if (kernel_load(site->state_dir, &kernel, err) == 0) {
        if (!deb || text_equal(kernel.package_digest, wanted))
            return 0;
    } else if (err->code != HUTCH_ERR_NOT_FOUND) {
        return -1;
    }

    progress_step("Setting up the guest kernel");
    if (site_begin(site, KERNEL_ROOM_MIB, err) < 0 ||
        (!deb && fetch_kernel(site, fetched, err) < 0))
        return -1;
    progress_detail("unpacking the kernel and its modules");
    if (kernel_install(site->state_dir, deb ?: fetched, site->scratch, &kernel, err) < 0)
        return -1;
    progress_detail("guests get Linux %s from the daemon's next start", kernel.release);
    return 0;
}

static int ensure_image(struct site *site, const struct stock *stock, struct error *err)
{
    struct image *image = image_find(site->state_dir, NULL, stock->name, err);

    if (image) {
        image_free(image);
        return 0;
    }
    if (err->code != HUTCH_ERR_IMAGE_NOT_FOUND)
        return error_set(err, err->code, "%s; remove that file to have it made again",
                         err->message);
    progress_step("Making the %s image", stock->name);
    if (site_begin(site, stock->room_mib, err) < 0)
        return -1;
    return stock_make(stock, site->state_dir, site->scratch, err);
}

static bool has_kernel_of(const struct site *site, const struct bundle *bundle)
{
    const char *path = KERNEL_FOLDER "/" KERNEL_DESCRIPTION;
    char digest[DIGEST_SIZE];
    struct kernel kernel;
    struct error err;

    return kernel_load(site->state_dir, &kernel, &err) == 0 &&
           digest_file(fs_path("%s/%s", site->state_dir, path), digest, &err) == 0 &&
           text_equal(digest, bundle_digest(bundle, path));
}

static bool has_image_of(const struct site *site, const struct bundle *bundle, const char *name)
{
    auto_image struct image *image = image_find(site->state_dir, NULL, name, &(struct error){0});

    return image && text_equal(image->digest, bundle_digest(bundle, fs_path(BUNDLE_IMAGE, name)));
}

static int take_bundle(struct site *site, const struct bundle *bundle, struct error *err)
{
    const struct stock *lacking[STOCK_COUNT];
    bool has_kernel = has_kernel_of(site, bundle);
    struct kernel kernel;
    size_t count = 0;

    for (const struct stock **stock = site->images; *stock; stock++) {
        if (!has_image_of(site, bundle, (*stock)->name))
            lacking[count++] = *stock;
    }
    if (has_kernel && count == 0)
        return 0;

    progress_step("Unpacking the bundle");
    if (site_begin(site, (unsigned)(bundle_size(bundle) / MiB) + 1, err) < 0 ||
        bundle_unpack(bundle, site->scratch, err) < 0)
        return -1;
    if (!has_kernel) {
        if (kernel_adopt(site->state_dir, site->scratch, &kernel, err) < 0)
            return -1;
        progress_detail("guests get Linux %s from the daemon's next start", kernel.release);
    }
    for (size_t i = 0; i < count; i++) {
        const char *file = fs_path("%s/" BUNDLE_IMAGE, site->scratch, lacking[i]->name);

        progress_detail("adding the %s image", lacking[i]->name);
        if (stock_adopt(lacking[i], site->state_dir, file, err) < 0)
            return -1;
    }
    return 0;
}

static int take_firecracker(struct site *site, const char *file, const char *digest,
                            struct error *err)
{
    auto_buf struct buf archive = {0};

    progress_step("Installing Firecracker");
    if (site_begin(site, FIRECRACKER_ROOM_MIB, err) < 0 ||
        fs_read(file, FIRECRACKER_ARCHIVE_MAX, &archive, err) < 0)
        return -1;
    return firecracker_install(site->state_dir, &archive, digest, site->scratch, err);
}

static int fetch_firecracker(struct site *site, const char *url, const char *digest,
                             struct error *err)
{
    auto_free char *name = download_name(url, err);
    auto_buf struct buf archive = {0};

    progress_step("Installing Firecracker");
    if (!name || site_begin(site, FIRECRACKER_ROOM_MIB, err) < 0)
        return -1;
    progress_detail("downloading %s", name);
    if (download(url, FIRECRACKER_ARCHIVE_MAX, &archive, err) < 0)
        return error_wrap(err, "cannot download it");
    if (firecracker_install(site->state_dir, &archive, digest, site->scratch, err) < 0)
        return error_wrap(err, "cannot use the download");
    return 0;
}

/* An old no is believed, since it costs nothing and the daemon corrects it. An old yes is not. */
static bool kvm_works(const struct site *site, bool retry)
{
    struct error err;

    if (!retry && kvm_verdict(site->state_dir) == KVM_BROKEN)
        return false;
    if (kvm_probe(site->state_dir, &err) < 0) {
        progress_step("Leaving Firecracker out, as it is not known whether KVM works");
        progress_detail("%s", err.message);
        return false;
    }
    if (kvm_verdict(site->state_dir) == KVM_BROKEN)
        progress_step("KVM does not work here, so QEMU will emulate guests");
    return kvm_verdict(site->state_dir) == KVM_WORKS;
}

/* QEMU can use KVM too, so nothing here fails the set-up. */
static void offer_firecracker(struct site *site, const char *url, const char *digest, bool retry)
{
    const char *failed = fs_path("%s/" FIRECRACKER_FAILED, site->state_dir);
    auto_buf struct buf source = {0}, last = {0};
    char attempt[DIGEST_SIZE];
    struct error err;

    buf_printf(&source, "%s %s", digest, url);
    digest_bytes(source.data, source.size, attempt);
    fs_read(failed, DIGEST_SIZE, &last, &err);
    if ((!retry && text_equal(buf_text(&last), attempt)) || !kvm_works(site, retry))
        return;
    if (fetch_firecracker(site, url, digest, &err) == 0) {
        unlink(failed);
        return;
    }
    progress_detail("%s", err.message);
    progress_detail("%s; to try again, run 'hutch setup --state-dir %s --retry-firecracker'",
                    firecracker_is_installed(site->state_dir, NULL)
                        ? "the Firecracker that was there is kept"
                        : "QEMU on KVM will be used",
                    site->state_dir);
    fs_replace(failed, attempt, strlen(attempt), 0600, &err);
}

static int ensure_firecracker(struct site *site, const struct setup_firecracker *wanted,
                              struct error *err)
{
    const char *digest = wanted->digest ?: arch.firecracker_sha256;
    bool any_will_do = !wanted->file && !wanted->digest;

    if (wanted->skip || firecracker_is_installed(site->state_dir, any_will_do ? NULL : digest))
        return 0;
    if (wanted->file)
        return take_firecracker(site, wanted->file, digest, err);
    offer_firecracker(site, wanted->url ?: arch.firecracker_url, digest, wanted->retry);
    return 0;
}

static bool is_named(const struct setup *setup, const struct stock *stock)
{
    for (size_t i = 0; i < setup->image_count; i++) {
        if (text_equal(setup->images[i], stock->name))
            return true;
    }
    return false;
}

/* Those that are named, or else all that there are to be had. */
static int choose_images(struct site *site, const struct setup *setup, const struct bundle *bundle,
                         struct error *err)
{
    size_t count = 0;

    for (const struct stock *stock = stock_images; stock->name; stock++) {
        bool available = !bundle || bundle_digest(bundle, fs_path(BUNDLE_IMAGE, stock->name));

        if (is_named(setup, stock) && !available)
            return error_set(err, HUTCH_ERR_IMAGE_NOT_FOUND, "%s has no %s image", setup->bundle,
                             stock->name);
        if (setup->image_count ? is_named(setup, stock) : available)
            site->images[count++] = stock;
    }
    return 0;
}

static int make_from_packages(struct site *site, const char *kernel_deb, struct error *err)
{
    if (ensure_kernel(site, kernel_deb, err) < 0)
        return error_wrap(err, "cannot set up the guest kernel");
    for (const struct stock **stock = site->images; *stock; stock++) {
        if (ensure_image(site, *stock, err) < 0)
            return error_wrap(err, "cannot make the %s image", (*stock)->name);
    }
    return 0;
}

static int ensure_all(struct site *site, const struct setup *setup, const struct bundle *bundle,
                      struct error *err)
{
    if (bundle && take_bundle(site, bundle, err) < 0)
        return error_wrap(err, "cannot use %s", setup->bundle);
    if (!bundle && make_from_packages(site, setup->kernel_deb, err) < 0)
        return -1;
    if (setup->new_bundle) {
        progress_step("Writing %s", setup->new_bundle);
        if (bundle_write(setup->new_bundle, site->state_dir, site->images, err) < 0)
            return error_wrap(err, "cannot write %s", setup->new_bundle);
    }
    /* The probe boots a guest, so this comes last. */
    if (ensure_firecracker(site, &setup->firecracker, err) < 0)
        return error_wrap(err, "cannot install Firecracker from %s", setup->firecracker.file);
    return 0;
}

static int ensure_store(struct site *site, uint32_t size_mib, struct error *err)
{
    auto_close int lock = volume_lock(site->state_dir, err);

    if (lock < 0 || volume_mount(site->state_dir, err) < 0)
        return -1;
    if (size_mib == 0)
        return 0;
    if (fs_has_reflinks(site->state_dir)) {
        progress_step("%s has reflinks already, and stays as it is", site->state_dir);
        return 0;
    }
    site->changed = true;
    if (volume_make(site->state_dir, size_mib, err) < 0)
        return error_wrap(err, "cannot make a reflink store");
    return volume_mount(site->state_dir, err);
}

static void on_wait(void)
{
    progress_step("Waiting for another set-up of this state folder to end");
}

int setup_run(const struct setup *setup, struct error *err)
{
    auto_bundle struct bundle *bundle = NULL;
    auto_close int lock = -1;
    struct site site = {0};

    for (size_t i = 0; i < setup->image_count; i++) {
        if (!stock_find(setup->images[i], err))
            return -1;
    }
    if (geteuid() != 0)
        return error_set(err, HUTCH_ERR_PERMISSION_DENIED, "set-up needs root; run it with sudo");
    bundle = setup->bundle ? bundle_open(setup->bundle, err) : NULL;
    if (setup->bundle && !bundle)
        return error_wrap(err, "cannot use %s", setup->bundle);
    umask(022);
    if (choose_images(&site, setup, bundle, err) < 0 ||
        site_init(&site, setup->state_dir, err) < 0 ||
        ensure_store(&site, setup->store_mib, err) < 0)
        return -1;
    lock = publish_lock(fs_path("%s/setup.lock", site.state_dir), on_wait, err);
    if (lock < 0)
        return -1;

    if (ensure_all(&site, setup, bundle, err) < 0) {
        fs_remove(site.scratch, &(struct error){0});
        if (err->code != HUTCH_ERR_NO_SPACE)
            return -1;
        return error_set(err, err->code, "%s; free some space, or name another --state-dir",
                         err->message);
    }
    if (fs_remove(site.scratch, err) < 0)
        return -1;
    if (site.changed)
        progress_step("%s is ready", site.state_dir);
    return 0;
}
