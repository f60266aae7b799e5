/* Taking a guest's files out of its jail. The VMM owns them, and may be hostile. */
#include "vmm/backend.h"

#include <sys/stat.h>

#define STATE_MAX (16 * MiB)

static int make_folder(struct vmm *vmm, const char *folder, struct error *err)
{
    if (mkdir(folder, 0700) < 0)
        return error_sys(err, "cannot make %s", folder);
    return fs_share(vmm_path(vmm, "image"), fs_path("%s/image", folder), err);
}

static int take(struct vmm *vmm, const char *folder, const char *name, uint64_t limit,
                struct error *err)
{
    return fs_clone_within(vmm_jail_path(vmm, name), fs_path("%s/%s", folder, name), 0444, limit,
                           err);
}

static int begin_memory(struct vmm *vmm, const char *folder, struct error *err)
{
    if (vmm_furnish_file(vmm, "state", err) < 0 || vmm->backend->save_begin(vmm, folder, err) < 0)
        return -1;
    if (mknod(vmm_path(vmm, VMM_SAVING_MARK), S_IFREG | 0600, 0) < 0 && errno != EEXIST)
        return error_sys(err, "cannot make %s", vmm_path(vmm, VMM_SAVING_MARK));
    return 0;
}

int vmm_save_begin(struct vmm *vmm, const char *folder, bool memory, struct error *err)
{
    if (make_folder(vmm, folder, err) < 0 || (memory && begin_memory(vmm, folder, err) < 0))
        return -1;
    /* A reflink waits for the file to be written back. Most of that can be done now. */
    return vmm->host->reflinks ? fs_sync(vmm_disk_path(vmm), err) : 0;
}

int vmm_save_stopped(struct vmm *vmm, const char *folder, bool memory, struct error *err)
{
    if (memory) {
        unlink(vmm_path(vmm, VMM_SAVING_MARK));
        if (vmm->backend->save_stopped && vmm->backend->save_stopped(vmm, folder, err) < 0)
            return -1;
    }
    return take(vmm, folder, VMM_SAVED_DISK, vmm->size.disk_mib * MiB, err);
}

int vmm_save_end(struct vmm *vmm, const char *folder, bool memory, struct error *err)
{
    if (!memory)
        return 0;
    if (vmm->backend->save_end && vmm->backend->save_end(vmm, folder, err) < 0)
        return -1;
    return take(vmm, folder, "state", STATE_MAX, err);
}

int vmm_export(struct vmm *vmm, const char *folder, struct error *err)
{
    if (vmm_save_begin(vmm, folder, true, err) < 0 || vmm_save_stopped(vmm, folder, true, err) < 0)
        return -1;
    return vmm_save_end(vmm, folder, true, err);
}

int vmm_salvage(struct vmm *vmm, const char *folder, struct error *err)
{
    const char *disk = fs_path("%s/disk", folder);
    struct stat status;

    if (vmm_kill(vmm, err) < 0 || vmm_unlimit(vmm, err) < 0)
        return -1;
    /* Nothing is left that could change the disk, or what its name stands for. */
    if (lstat(vmm_disk_path(vmm), &status) < 0)
        return error_sys(err, "cannot find its disk");
    if (!S_ISREG(status.st_mode))
        return error_set(err, HUTCH_ERR_CORRUPT, "its disk is not a regular file");
    if (make_folder(vmm, folder, err) < 0 || fs_share(vmm_disk_path(vmm), disk, err) < 0)
        return -1;
    /* Its user will be another VMM's. */
    if (chown(disk, geteuid(), getegid()) < 0 || chmod(disk, 0444) < 0)
        return error_sys(err, "cannot take over %s", disk);
    return 0;
}
