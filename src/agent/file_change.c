/* file.mkdir, file.rename, file.remove and file.chmod. */
#include "agent/routes.h"

#include "agent/errand.h"
#include "agent/sandbox.h"
#include "base/mem.h"
#include "base/text.h"

#include <fcntl.h>
#include <libgen.h>
#include <stdio.h>

#define FOLDER_MODE 0755

static int make_folder(const char *path, const void *arg, struct error *err)
{
    const struct hutch_file_mkdir_params *params = arg;
    mode_t mode = params->mode ? params->mode & ALLPERMS : FOLDER_MODE;
    auto_free char *copy = mem_strdup(path);
    struct stat old;

    if (params->parents && stat(path, &old) == 0 && S_ISDIR(old.st_mode))
        return 0;
    if (params->parents && file_make_folders(dirname(copy), err) < 0)
        return -1;
    /* mkdir() heeds the umask, and drops set-id bits. */
    if (mkdir(path, mode) < 0 || (params->mode && chmod(path, mode) < 0))
        return error_path(err, "cannot make the folder %s", path);
    return 0;
}

void agent_file_mkdir(struct rpc_call *call, const struct hutch_file_mkdir_params *params)
{
    file_serve(call, params->path, params->user, make_folder, params);
}

static int set_mode(const char *path, const void *arg, struct error *err)
{
    const struct hutch_file_chmod_params *params = arg;

    return chmod(path, params->mode) < 0 ? error_path(err, "cannot set the mode of %s", path) : 0;
}

void agent_file_chmod(struct rpc_call *call, const struct hutch_file_chmod_params *params)
{
    file_serve(call, params->path, params->user, set_mode, params);
}

static int move(const char *path, const void *arg, struct error *err)
{
    const struct hutch_file_rename_params *params = arg;
    char to[PATH_MAX];

    if (sandbox_resolve(params->to, to, err) < 0)
        return -1;
    if (renameat2(AT_FDCWD, path, AT_FDCWD, to, params->no_replace ? RENAME_NOREPLACE : 0) < 0)
        return error_path(err, "cannot rename %s to %s", path, to);
    return 0;
}

void agent_file_rename(struct rpc_call *call, const struct hutch_file_rename_params *params)
{
    file_serve(call, params->path, params->user, move, params);
}

static int remove_one(const char *path, const void *arg, struct error *err)
{
    return remove(path) < 0 ? error_path(err, "cannot remove %s", path) : 0;
}

static int remove_tree(const struct errand_job *job, struct error *err)
{
    auto_free char *copy = mem_strdup(job->path);

    if (remove_one(job->path, NULL, err) == 0)
        return 0;
    if (err->errnum != ENOTEMPTY)
        return -1;
    /* rmdir() says of `..` too that it is not empty, though it could never be removed. */
    if (text_equal(basename(copy), ".."))
        return error_set(err, HUTCH_ERR_INVALID_ARGUMENT, "cannot remove %s: it ends with ..",
                         job->path);
    if (fs_remove(job->path, err) == 0)
        return 0;
    err->code = error_path_code(err->errnum);
    return -1;
}

void agent_file_remove(struct rpc_call *call, const struct hutch_file_remove_params *params)
{
    if (params->recursive)
        errand_start(call, &(struct errand_spec){remove_tree, params, params->path, params->user});
    else
        file_serve(call, params->path, params->user, remove_one, params);
}
