/* What a build does in its sandbox. */
#include "cli/build.h"

#include "base/mem.h"
#include "base/text.h"
#include "base/units.h"
#include "builder/copy.h"
#include "builder/furniture.h"
#include "cli/conduit.h"
#include "cli/follow.h"
#include "rpc/schema.h"
#include "rpc/value.h"

#define ROOT "0:0"
#define ID_MAX (UINT32_MAX - 1)

enum { COLUMN_ID = 2, COLUMN_USERS_GID };

struct run {
    struct relay relay;
    const struct hutch_outcome *outcome;
};

struct import {
    struct conduit conduit;
    const struct hutch_image **image;
};

int build_fail(const struct build *build, const struct action *action, const char *why)
{
    return cli_fail("%s: line %u: %s: %s", build->dockerfile, action->instruction->line,
                    action->instruction->keyword, why);
}

/* RUN. */

static void on_ended(void *arg, const struct hutch_error *error,
                     const struct hutch_outcome *outcome)
{
    struct run *run = arg;

    if (outcome)
        run->outcome = rpc_value_copy(&rpc_type_outcome, outcome);
    relay_answered(&run->relay, error);
}

static int run_command(struct build *build, const struct action *action)
{
    struct run run = {.relay.cli = build->cli};
    struct hutch_process_run_params params = {
        .sandbox = build->sandbox->id,
        .argv = action->words,
        .env = action->env,
        .cwd = action->path,
        .user = action->user ?: "0",
        .no_orphans = true,
    };
    int status;

    /* Standard output is for the image's id alone. */
    params.stdout_stream = relay_download(&run.relay, STDERR_FILENO, "standard error");
    params.stderr_stream = relay_download(&run.relay, STDERR_FILENO, "standard error");
    status =
        relay_run(&run.relay, hutch_process_run_async(build->cli->hutch, &params, on_ended, &run));
    if (status == 0)
        status = follow_status(action->words.items[0], run.outcome->ending, run.outcome->exit_code,
                               run.outcome->duration_us);
    rpc_value_free(run.outcome);
    if (status && !run.relay.abandoned)
        build_fail(build, action, arena_printf(&build->arena, "it failed with status %d", status));
    return status;
}

/* COPY and WORKDIR. */

/* Returns NULL if it cannot be read. */
static char *read_text(struct build *build, const char *path)
{
    struct hutch_file_read_params params = {build->sandbox->id, path, ROOT};
    auto_result const struct hutch_file_read_result *file = NULL;

    if (hutch_file_read(build->cli->hutch, &params, &file) < 0 || file->data.size == 0)
        return NULL;
    return arena_printf(&build->arena, "%.*s", (int)file->data.size, (const char *)file->data.data);
}

/* `table` is /etc/passwd or /etc/group. A name that is a number is its own id. */
static int find_id(struct build *build, const char *table, const char *name, unsigned column,
                   uint32_t *id, struct error *err)
{
    uint64_t number = 0;

    if (!text_equal(name, "root") && units_count(name, 0, ID_MAX, &number, err) < 0) {
        char *rest = read_text(build, table), *line;

        while ((line = strsep(&rest, "\n")) && !text_equal(strsep(&line, ":"), name))
            continue;
        for (unsigned i = 1; i < column; i++)
            strsep(&line, ":");
        if (!line || units_count(strsep(&line, ":"), 0, ID_MAX, &number, err) < 0)
            return error_set(err, HUTCH_ERR_NOT_FOUND, "the image's %s has no '%s'", table, name);
    }
    *id = (uint32_t)number;
    return 0;
}

static int find_target(struct build *build, const struct action *action, struct copy_target *target,
                       struct error *err)
{
    struct hutch_file_stat_params params = {build->sandbox->id, action->path, ROOT};
    auto_result const struct hutch_file *file = NULL;
    char *group = arena_printf(&build->arena, "%s", action->user ?: ROOT);
    const char *user = strsep(&group, ":");

    target->is_folder =
        action->into_folder || (hutch_file_stat(build->cli->hutch, &params, &file) == 0 &&
                                file->type == HUTCH_FILE_TYPE_FOLDER);
    user = *user ? user : "0";
    if (find_id(build, "/etc/passwd", user, COLUMN_ID, &target->uid, err) < 0)
        return -1;
    if (group && *group)
        return find_id(build, "/etc/group", group, COLUMN_ID, &target->gid, err);
    return find_id(build, "/etc/passwd", user, COLUMN_USERS_GID, &target->gid, err);
}

static void on_moved(void *conduit, const struct hutch_error *error,
                     const struct hutch_file_tally *tally)
{
    conduit_answered(conduit, error);
}

static int copy_in(struct build *build, const struct action *action, struct error *err)
{
    struct hutch_file_upload_params params = {build->sandbox->id, "/", ROOT, .owners = true,
                                              .follow = true};
    struct conduit to = {build->cli->hutch};
    struct copy_target target;
    char content[DIGEST_SIZE];
    int result;

    if (find_target(build, action, &target, err) < 0)
        return -1;
    params.stream = conduit_upload(&to);
    result = conduit_open(&to, hutch_file_upload_async(to.hutch, &params, on_moved, &to), err);
    target.archive = to.archive;
    result = result ?: copy_pack(&build->context, action, &target, content, err);
    /* Otherwise these files would be cached under the key of others. */
    if (result == 0 && !text_equal(content, action->content))
        result = error_set(err, HUTCH_ERR_BUSY, "its sources have changed since the build began");
    return conduit_close(&to, result, err);
}

int build_perform(struct build *build, const struct action *action)
{
    struct error err;

    if (action->kind == ACTION_RUN)
        return run_command(build, action);
    return copy_in(build, action, &err) < 0 ? build_fail(build, action, err.message) : 0;
}

/* The result. */

static void on_imported(void *arg, const struct hutch_error *error, const struct hutch_image *image)
{
    struct import *import = arg;

    if (image)
        *import->image = rpc_value_copy(&rpc_type_image, image);
    conduit_answered(&import->conduit, error);
}

static int send_root(struct build *build, struct archive *out, const char *authority,
                     struct error *err)
{
    struct hutch_file_download_params params = {build->sandbox->id, "/", ROOT, .xattrs = true,
                                                .one_file_system = true};
    struct conduit from = {build->cli->hutch};
    int result;

    params.stream = conduit_download(&from);
    result =
        conduit_open(&from, hutch_file_download_async(from.hutch, &params, on_moved, &from), err);
    if (result == 0)
        result = furniture_remove(from.archive, &from.ration, out, authority, err);
    return conduit_close(&from, result, err);
}

int build_export(struct build *build, const struct hutch_image **image)
{
    struct hutch_image_import_params params = {build->name, .format = HUTCH_IMAGE_FORMAT_ROOT,
                                               .config = &build->script.config};
    const char *authority = read_text(build, "/etc/hutch/ca.pem")
                                ?: read_text(build, "/usr/local/share/ca-certificates/hutch.crt");
    struct import import = {{build->cli->hutch}, image};
    struct conduit *to = &import.conduit;
    struct error err;
    int result;

    if (!authority || !text_starts(authority, "-----BEGIN CERTIFICATE-----"))
        return cli_fail("cannot take the sandbox authority out of the image without "
                        "/etc/hutch/ca.pem; leave that file alone");
    params.stream = conduit_upload(to);
    result =
        conduit_open(to, hutch_image_import_async(to->hutch, &params, on_imported, &import), &err);
    if (conduit_close(to, result ?: send_root(build, to->archive, authority, &err), &err) < 0)
        return cli_fail("cannot make the image: %s", err.message);
    return 0;
}
