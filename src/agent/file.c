#include "agent/file.h"

#include "agent/routes.h"
#include "agent/sandbox.h"

#include <fcntl.h>
#include <string.h>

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
                : S_ISLNK(status->st_mode) ? HUTCH_FILE_TYPE_LINK
                                           : HUTCH_FILE_TYPE_OTHER,
        .size = (uint64_t)status->st_size,
        .mode = status->st_mode & ALLPERMS,
        .uid = status->st_uid,
        .gid = status->st_gid,
        .modified_ms =
            (uint64_t)MAX(modified->tv_sec, 0) * 1000 + (uint64_t)modified->tv_nsec / 1000000,
    };
}

int file_inspect(int folder, const char *name, int flags, struct hutch_file *file,
                 char target[PATH_MAX])
{
    struct stat status;
    ssize_t size;

    if (fstatat(folder, name, &status, flags) < 0)
        return -1;
    *file = file_describe(&status);
    size = S_ISLNK(status.st_mode) ? readlinkat(folder, name, target, PATH_MAX - 1) : 0;
    if (size > 0) {
        target[size] = '\0';
        file->target = target;
    }
    return 0;
}

void file_add_detail(int folder, const char *name, struct hutch_file *file,
                     struct user_names *names)
{
    struct stat target;

    user_name(names, file->uid, file->gid);
    file->owner = names->user[0] ? names->user : NULL;
    file->group = names->group[0] ? names->group : NULL;
    if (file->type == HUTCH_FILE_TYPE_LINK && fstatat(folder, name, &target, 0) == 0)
        file->target_type = file_describe(&target).type;
}

int file_make_folders(const char *path, struct error *err)
{
    for (const char *slash = path; *slash;) {
        slash = strchrnul(slash + 1, '/');
        if (mkdir(fs_path("%.*s", (int)(slash - path), path), 0755) < 0 && errno != EEXIST)
            return error_path(err, "cannot make the folder %s", path);
    }
    return 0;
}

static void serve(struct rpc_call *call, const char *path, const char *user,
                  const struct hutch_file_stat_params *how,
                  int (*act)(const char *path, const void *params, struct error *err),
                  const void *params)
{
    bool describes = call->method->result == &rpc_type_file;
    struct file_target target;
    int stat_flags = how->no_follow ? AT_SYMLINK_NOFOLLOW : 0;
    struct hutch_file file = {0};
    struct user_names names = {0};
    char link[PATH_MAX];
    struct error err;
    int result = file_enter(&target, path, user, &err);

    if (result == 0 && act)
        result = act(target.path, params, &err);
    if (result == 0 && describes &&
        file_inspect(AT_FDCWD, target.path, stat_flags, &file, link) < 0)
        result = error_path(&err, "cannot find %s", target.path);
    if (result == 0 && how->detail)
        file_add_detail(AT_FDCWD, target.path, &file, &names);
    user_leave();
    if (result < 0)
        rpc_fail(call, &err);
    else
        rpc_reply(call, describes ? &file : NULL);
}

void file_serve(struct rpc_call *call, const char *path, const char *user,
                int (*act)(const char *path, const void *params, struct error *err),
                const void *params)
{
    serve(call, path, user, &(struct hutch_file_stat_params){0}, act, params);
}

void agent_file_stat(struct rpc_call *call, const struct hutch_file_stat_params *params)
{
    serve(call, params->path, params->user, params, NULL, NULL);
}

void agent_file_resolve(struct rpc_call *call, const struct hutch_file_resolve_params *params)
{
    struct file_target target;
    struct error err;

    if (sandbox_require(&err) < 0 || user_find(params->user, &target.user, &err) < 0 ||
        sandbox_resolve_from(target.user.home, params->path, target.path, &err) < 0)
        rpc_fail(call, &err);
    else
        rpc_reply(call, &(struct hutch_file_resolve_result){target.path});
}
