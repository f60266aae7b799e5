#include "agent/file.h"

#include "agent/routes.h"
#include "agent/sandbox.h"

int file_enter(struct file_target *target, const char *path, const char *user, struct error *err)
{
    if (sandbox_require(err) < 0 || sandbox_resolve(path, target->path, err) < 0 ||
        user_find(user, &target->user, err) < 0)
        return -1;
    return user_enter(&target->user, err);
}

struct hutch_file file_describe(const struct stat *status)
{
    const struct timespec *modified = &status->st_mtim;

    return (struct hutch_file){
        .type = S_ISREG(status->st_mode)   ? HUTCH_FILE_TYPE_FILE
                : S_ISDIR(status->st_mode) ? HUTCH_FILE_TYPE_FOLDER
                                           : HUTCH_FILE_TYPE_OTHER,
        .size = (uint64_t)status->st_size,
        .mode = status->st_mode & ALLPERMS,
        .uid = status->st_uid,
        .gid = status->st_gid,
        .modified_ms =
            (uint64_t)MAX(modified->tv_sec, 0) * 1000 + (uint64_t)modified->tv_nsec / 1000000,
    };
}

static int stat_as(const struct hutch_file_stat_params *params, struct stat *status,
                   struct error *err)
{
    struct file_target target;
    int result;

    if (file_enter(&target, params->path, params->user, err) < 0)
        return -1;
    result = stat(target.path, status) < 0 ? error_path(err, "cannot find %s", target.path) : 0;
    user_leave();
    return result;
}

void agent_file_stat(struct rpc_call *call, const struct hutch_file_stat_params *params)
{
    struct hutch_file file;
    struct stat status;
    struct error err;

    if (stat_as(params, &status, &err) < 0) {
        rpc_fail(call, &err);
        return;
    }
    file = file_describe(&status);
    rpc_reply(call, &file);
}
