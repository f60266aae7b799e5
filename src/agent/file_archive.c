/* file.upload and file.download. */
#include "agent/routes.h"

#include "agent/errand.h"
#include "tree/pack.h"
#include "tree/unpack.h"

static int upload(const struct errand_job *job, struct error *err)
{
    const struct hutch_file_upload_params *params = job->params;
    const struct unpack_options options = {
        .follow = params->follow,
        .owners = params->owners,
        .xattrs = params->xattrs,
        .special = true,
    };

    if (file_make_folders(job->path, err) < 0)
        return -1;
    return unpack_tree(job->stream, job->path, &options, job->result, err);
}

void agent_file_upload(struct rpc_call *call, const struct hutch_file_upload_params *params)
{
    errand_start(call, &(struct errand_spec){upload, params, params->path, params->user,
                                             .upload = params->stream,
                                             .result_size = sizeof(struct hutch_file_tally)});
}

static int download(const struct errand_job *job, struct error *err)
{
    const struct hutch_file_download_params *params = job->params;
    const struct pack_options options = {
        .name = params->name,
        .follow = params->follow,
        .xattrs = params->xattrs,
        .one_file_system = params->one_file_system,
    };

    return pack_tree(job->path, job->stream, &options, job->result, err);
}

void agent_file_download(struct rpc_call *call, const struct hutch_file_download_params *params)
{
    errand_start(call, &(struct errand_spec){download, params, params->path, params->user,
                                             .download = params->stream,
                                             .result_size = sizeof(struct hutch_file_tally)});
}
