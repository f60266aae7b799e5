/* Nothing of the folder changes until the finished copy has been given its name. */
#include "image/volume.h"

#include "base/fs.h"
#include "image/progress.h"
#include "image/tool.h"
#include "tree/ledger.h"

#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <sys/file.h>

#define SIZE_MIN_MIB 320 /* mkfs.xfs goes little lower */
#define OVERHEAD_MIB 128 /* XFS's log, and what it sets aside */

/* A tool's mounts are its own, and go with it. One cp must see all, to keep the hard links. */
static const char copy_script[] =
    "mount -t xfs -o loop " VOLUME_SCRATCH "/draft " VOLUME_SCRATCH "/root\n"
    "find . -mindepth 1 -maxdepth 1 ! -name " VOLUME_SCRATCH " "
    "-exec cp -a -t " VOLUME_SCRATCH "/root {} +\n"
    "chmod 700 " VOLUME_SCRATCH "/root\n"
    "sync -f " VOLUME_SCRATCH "/root\n"
    "umount " VOLUME_SCRATCH "/root\n";

static int shut_out(const char *state_dir, const char *lock, const char *who, struct error *err)
{
    auto_close int fd = open(fs_path("%s/%s", state_dir, lock), O_RDWR | O_CREAT | O_CLOEXEC, 0600);

    if (fd < 0)
        return error_sys(err, "cannot use %s", state_dir);
    if (flock(fd, LOCK_EX | LOCK_NB) < 0)
        return error_set(err, HUTCH_ERR_INVALID_STATE, "%s is using %s; stop it first", who,
                         state_dir);
    return take_fd(&fd);
}

static int refuse_machine(void *arg, const char *id, struct error *err)
{
    return error_set(err, HUTCH_ERR_INVALID_STATE,
                     "sandboxes were left running; start hutchd, suspend or destroy them, and "
                     "stop it again");
}

static int check_size(const char *state_dir, uint32_t size_mib, struct error *err)
{
    auto_with(ledger_fini) struct ledger ledger = {0};
    uint64_t used_mib, least_mib;
    struct fs_space space;

    if (ledger_draw_up(&ledger, state_dir, err) < 0 || fs_measure(state_dir, &space, err) < 0)
        return -1;
    if (ledger.mount)
        return error_set(err, HUTCH_ERR_INVALID_STATE, "the store would hide the mount on %s",
                         ledger.mount);
    used_mib = ledger_held(&ledger, UINT32_MAX) / MiB;
    least_mib = MAX(used_mib + used_mib / 16 + OVERHEAD_MIB, SIZE_MIN_MIB);
    if (size_mib < least_mib)
        return error_set(err, HUTCH_ERR_INVALID_ARGUMENT,
                         "%u MiB is too small: with the %" PRIu64 " MiB in %s, it takes at least "
                         "%" PRIu64 " MiB",
                         size_mib, used_mib, state_dir, least_mib);
    if (size_mib > space.free / MiB)
        return error_set(err, HUTCH_ERR_NO_SPACE,
                         "%u MiB is too large: %s has %" PRIu64 " MiB free", size_mib, state_dir,
                         (uint64_t)(space.free / MiB));
    return 0;
}

static int build(const char *state_dir, uint32_t size_mib, struct error *err)
{
    const char *draft = fs_path("%s/" VOLUME_SCRATCH "/draft", state_dir);
    const char *sector = fs_path("size=%d", VOLUME_SECTOR_SIZE);
    /* Without -K, it would give the allocated blocks back. */
    struct tool format = {tool_argv("mkfs.xfs", "-q", "-K", "-m", "reflink=1", "-s", sector, draft),
                          "xfsprogs"};
    struct tool copy = {tool_argv("sh", "-ec", copy_script), "dash", state_dir,
                        .advice = "it takes a kernel with XFS, and loop devices"};
    auto_close int fd = -1;

    progress_step("Making a reflink store of %u MiB", size_mib);
    if (fs_make_dirs(fs_path("%s/" VOLUME_SCRATCH "/root", state_dir), 0700, err) < 0)
        return -1;
    fd = open(draft, O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    if (fd < 0 || (errno = posix_fallocate(fd, 0, (off_t)(size_mib * MiB))) != 0)
        return error_sys(err, "cannot allocate %s", draft);
    if (tool_run(&format, err) < 0)
        return -1;
    progress_detail("copying %s into it", state_dir);
    if (tool_run(&copy, err) < 0)
        return -1;
    if (fsync(fd) < 0 || rename(draft, fs_path("%s/" VOLUME_FILE, state_dir)) < 0)
        return error_sys(err, "cannot save %s", draft);
    return 0;
}

int volume_make(const char *state_dir, uint32_t size_mib, struct error *err)
{
    const char *scratch = fs_path("%s/" VOLUME_SCRATCH, state_dir);
    auto_close int daemon = -1, setup = -1;

    if (tool_require("mkfs.xfs", "xfsprogs", err) < 0)
        return -1;
    daemon = shut_out(state_dir, "hutchd.lock", "hutchd", err);
    setup = daemon < 0 ? -1 : shut_out(state_dir, "setup.lock", "another set-up", err);
    if (setup < 0 || fs_each(fs_path("%s/machines", state_dir), refuse_machine, NULL, err) < 0 ||
        fs_remove(scratch, err) < 0 || check_size(state_dir, size_mib, err) < 0)
        return -1;
    if (build(state_dir, size_mib, err) == 0)
        return 0;
    fs_remove(scratch, &(struct error){0});
    return -1;
}
