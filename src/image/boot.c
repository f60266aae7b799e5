/*
 * The two files live in boot/DIGEST. The kernel there is a second link to the one that set-up left,
 * so a daemon keeps a matching pair when set-up brings in another kernel beneath it.
 */
#include "image/boot.h"

#include "base/fs.h"
#include "base/text.h"
#include "image/initramfs.h"
#include "image/kernel.h"
#include "image/publish.h"

#include <stdio.h>
#include <sys/stat.h>

#define INITRAMFS_FILE "initramfs"
#define AGENT_MAX (256 * MiB)

struct sweep {
    const char *folder, *keep;
};

static int sweep_one(void *arg, const char *name, struct error *err)
{
    const struct sweep *sweep = arg;

    if (text_equal(name, sweep->keep))
        return 0;
    return fs_remove(fs_path("%s/%s", sweep->folder, name), err);
}

static int make_pair(const char *kernel_folder, const struct buf *agent, const char *draft,
                     struct error *err)
{
    const char *initramfs = fs_path("%s/" INITRAMFS_FILE, draft);
    auto_buf struct buf cpio = {0};

    if (fs_remove(draft, err) < 0 || fs_make_dirs(draft, 0755, err) < 0 ||
        initramfs_make(agent, fs_path("%s/" KERNEL_MODULES, kernel_folder), &cpio, err) < 0 ||
        fs_replace(initramfs, cpio.data, cpio.size, 0444, err) < 0)
        return -1;
    if (chmod(initramfs, 0444) < 0) /* whatever the umask */
        return error_sys(err, "cannot make %s readable", initramfs);
    return fs_share(fs_path("%s/" KERNEL_FILE, kernel_folder), fs_path("%s/" KERNEL_FILE, draft),
                    err);
}

static void name_pair(const struct kernel *kernel, const struct buf *agent,
                      char digest[DIGEST_SIZE])
{
    char parts[2][DIGEST_SIZE] = {0};

    snprintf(parts[0], DIGEST_SIZE, "%s", kernel->digest);
    digest_bytes(agent->data, agent->size, parts[1]);
    digest_bytes(parts, sizeof parts, digest);
}

int boot_files_prepare(const char *state_dir, const char *agent, struct boot_files *files,
                       struct error *err)
{
    const char *boot = fs_path("%s/boot", state_dir), *draft = fs_path("%s/draft", boot);
    auto_close int lock = publish_lock(fs_path("%s/" KERNEL_LOCK, state_dir), NULL, err);
    auto_buf struct buf program = {0};
    struct kernel kernel;

    /* A state folder that does not exist is better reported as one that lacks a kernel. */
    if (kernel_load(state_dir, &kernel, err) < 0 || lock < 0 ||
        fs_read(agent, AGENT_MAX, &program, err) < 0)
        return -1;
    name_pair(&kernel, &program, files->digest);
    snprintf(files->release, sizeof files->release, "%s", kernel.release);
    fs_format_path(files->kernel, "%s/%s/" KERNEL_FILE, boot, files->digest);
    fs_format_path(files->initramfs, "%s/%s/" INITRAMFS_FILE, boot, files->digest);

    if (access(files->kernel, R_OK) < 0 || access(files->initramfs, R_OK) < 0) {
        if (make_pair(fs_path("%s/" KERNEL_FOLDER, state_dir), &program, draft, err) < 0 ||
            publish(draft, fs_path("%s/%s", boot, files->digest), err) < 0)
            return -1;
    }
    return fs_each(boot, sweep_one, &(struct sweep){boot, files->digest}, err);
}
