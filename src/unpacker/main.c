/*
 * hutch-unpacker turns one archive into one root, and ends.
 *
 * Before it reads a byte it has a user of its own, an empty root, no network and no system call
 * that takes a path. The archive is read into a tree in memory, with the contents in a spool file.
 * If that tree is a root, it is written out. Otherwise it holds a recipe, whose layers are applied
 * to a second tree.
 */
#include "base/fs.h"
#include "base/log.h"
#include "base/mem.h"
#include "base/privilege.h"
#include "base/syscalls.h"
#include "base/text.h"
#include "base/units.h"
#include "image/import.h"
#include "rpc/encode.h"
#include "rpc/value.h"
#include "unpacker/erofs.h"
#include "unpacker/recipe.h"

#include <sched.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>

#define REQUEST_MAX (32 * MiB)
#define MEMORY_BASE GiB /* for decompression and for documents */
#define MEMORY_PER_ENTRY (2 * KiB)
#define NICENESS 10

static const struct syscall_rule rules[] = {
    /* clang-format off */
    ALLOW(recvfrom), ALLOW(pread64), ALLOW(write), ALLOW(fstatfs),
    ALLOW(brk), ALLOW(munmap), ALLOW(mremap),
    ALLOW_WHEN_BOTH(mmap, MASKED(2, PROT_EXEC, 0), MASKED(3, MAP_ANONYMOUS, MAP_ANONYMOUS)),
    ALLOW_WHEN(mprotect, 2, PROT_EXEC, 0),
    ALLOW_WHEN(madvise, 2, UINT32_MAX, MADV_DONTNEED),
    ALLOW(sysinfo), /* for qsort() */
    ALLOW(getrandom), ALLOW(futex), ALLOW(restart_syscall), ALLOW(exit_group),
#ifdef __SANITIZE_ADDRESS__
    ALLOW(sigaltstack), ALLOW(sched_yield), ALLOW(getpid), ALLOW(gettid),
#endif
    /* clang-format on */
};

/* These hold even for an unpacker that an archive has taken over. */
static int set_limits(const struct inner_unpack_request *request, struct error *err)
{
    const rlim_t entries = request->entries;
    const struct {
        int resource;
        rlim_t most;
    } limits[] = {
        {RLIMIT_CORE, 0},
        {RLIMIT_FSIZE, request->size_mib * MiB * 2 + entries * 8 * KiB},
#ifndef __SANITIZE_ADDRESS__
        {RLIMIT_AS, MEMORY_BASE + entries * MEMORY_PER_ENTRY},
#endif
    };

    for (size_t i = 0; i < ARRAY_SIZE(limits); i++) {
        struct rlimit limit = {0};

        getrlimit(limits[i].resource, &limit);
        limit.rlim_cur = limit.rlim_max = MIN(limit.rlim_max, limits[i].most);
        if (setrlimit(limits[i].resource, &limit) < 0)
            return error_sys(err, "cannot set limits");
    }
    setpriority(PRIO_PROCESS, 0, NICENESS);
    return fs_tell("/proc/self/oom_score_adj", "1000", err);
}

static int confine(uid_t uid, const struct inner_unpack_request *request, struct error *err)
{
    auto_buf struct buf filter = {0};
    char digest[DIGEST_SIZE];

    /* Libraries read their files on first use. */
    digest_bytes("", 0, digest);
    json_object_seed(0);

    if (unshare(CLONE_NEWNET | CLONE_NEWIPC) < 0)
        return error_sys(err, "cannot leave the host's network");
    if (syscalls_compile(rules, ARRAY_SIZE(rules), &filter, err) < 0 ||
        set_limits(request, err) < 0 || privilege_leave_files(err) < 0 ||
        privilege_drop(uid, err) < 0)
        return -1;
    if (prctl(PR_SET_DUMPABLE, 0, 0, 0, 0) < 0 || prctl(PR_SET_PDEATHSIG, SIGKILL, 0, 0, 0) < 0)
        return error_sys(err, "cannot confine the unpacker");
    close(UNPACKER_REQUEST);
#ifndef __SANITIZE_ADDRESS__
    close(STDERR_FILENO); /* it is the daemon's log */
#endif
    return syscalls_restrict(&filter, err);
}

static int unpack(const struct inner_unpack_request *request, struct recipe *recipe,
                  struct error *err)
{
    const struct hutch_image_import_params *params = request->import;
    struct spool spool = {UNPACKER_SPOOL, request->reserve_mib};
    struct spool out = {UNPACKER_ROOT, request->reserve_mib};
    struct tree archive = {.spool = &spool, .size_mib = request->size_mib, request->entries};
    struct tree layered = archive, *root = &archive;
    enum hutch_image_format format;

    tree_init(&archive);
    if (layer_receive(&archive, UNPACKER_SOCKET, err) < 0)
        return -1;
    format = params->format ?: recipe_guess_format(&archive);
    if (format != HUTCH_IMAGE_FORMAT_ROOT) {
        if (recipe_read(&archive, format, params->pick, recipe, err) < 0)
            return -1;
        tree_init(root = &layered);
    } else if (params->pick) {
        return error_set(err, HUTCH_ERR_INVALID_ARGUMENT, "a root has no images to pick from");
    }

    for (size_t i = 0; i < recipe->layer_count; i++) {
        if (layer_apply(root, &recipe->layers[i], err) < 0)
            return -1;
    }
    if (params->config)
        recipe_amend(recipe, params->config);
    /* As a container's runtime would. */
    if (recipe->config.cwd && recipe->config.cwd[0] != '/')
        recipe->config.cwd = mem_printf("/%s", recipe->config.cwd);
    if (recipe->config.cwd && !tree_make_folder(root, recipe->config.cwd, err))
        return error_wrap(err, "its working folder");
    return erofs_write(root, &out, err);
}

static int run(uid_t uid, struct recipe *recipe, struct error *err)
{
    auto_buf struct buf encoded = {0};
    const struct inner_unpack_request *request;

    if (fs_read(fs_path("/proc/self/fd/%d", UNPACKER_REQUEST), REQUEST_MAX, &encoded, err) < 0)
        return -1;
    request = rpc_value_parse(&rpc_type_unpack_request, encoded.data, encoded.size, err);
    return !request ? -1 : confine(uid, request, err) ?: unpack(request, recipe, err);
}

int main(int argc, char **argv)
{
    static struct recipe recipe;
    struct inner_unpack_reply reply = {0};
    struct hutch_error failure;
    struct buf encoded = {0};
    struct error err;
    uint64_t uid;

    if (argc != 2 || units_count(argv[1], 1, UINT32_MAX - 1, &uid, &err) < 0) {
        log_error("only hutchd should run this");
        return 1;
    }
    if (run((uid_t)uid, &recipe, &err) < 0) {
        text_repair(err.message);
        failure = (struct hutch_error){err.code, err.message};
        reply.error = &failure;
    } else {
        reply.config = &recipe.config;
        reply.digest = recipe.digest;
    }
    rpc_encode(&encoded, &rpc_type_unpack_reply, &reply);
    _exit(fs_write_all(UNPACKER_SOCKET, encoded.data, encoded.size, &err) < 0);
}
