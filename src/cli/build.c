/*
 * `hutch image build`. Its sandbox is ephemeral and an import is all or nothing, so however this
 * process ends, the daemon leaves only the cache.
 */
#include "cli/build.h"

#include "base/fs.h"
#include "base/mem.h"
#include "base/text.h"
#include "cli/create.h"
#include "cli/image.h"
#include "image/reference.h"
#include "rpc/value.h"

static void build_fini(struct build *build)
{
    rpc_value_free(build->sandbox);
    hutch_free(build->base);
    context_close(&build->context);
    arena_fini(&build->arena);
    create_params_fini(&build->create);
}

/* /dev/stdin cannot be opened if it is a socket, as it is under many a program that runs others. */
static int read_input(struct buf *text, struct error *err)
{
    for (ssize_t got; (got = buf_read(text, STDIN_FILENO, 16 * KiB));) {
        if (got < 0)
            return error_sys(err, "cannot read standard input");
        if (text->size > DOCKERFILE_SIZE_MAX)
            return error_set(err, HUTCH_ERR_TOO_LARGE, "the Dockerfile is over 1 MiB long");
    }
    return 0;
}

static int read_script(struct build *build, const char *folder, struct hutch_pairs args)
{
    struct script *script = &build->script;
    auto_buf struct buf text = {0};
    struct reference name;
    struct error err;
    const char *path = build->dockerfile ?: arena_printf(&build->arena, "%s/Dockerfile", folder);

    path = text_equal(path, "-") ? NULL : path;
    build->dockerfile = path ?: "standard input";
    if (reference_parse_name(build->name, &name, &err) < 0 ||
        context_open(&build->context, folder, path, &err) < 0 ||
        (path ? fs_read(path, DOCKERFILE_SIZE_MAX, &text, &err) : read_input(&text, &err)) < 0)
        return cli_fail("%s", err.message);
    if (script_begin(script, &build->arena, buf_text(&text), text.size, args, &err) < 0)
        return cli_fail("%s: %s", build->dockerfile, err.message);
    if (cli_connect(build->cli))
        return STATUS_FAILED;
    if (hutch_image_get(build->cli->hutch, &(struct hutch_image_get_params){script->base},
                        &build->base) < 0) {
        const struct hutch_error *error = hutch_last_error(build->cli->hutch);

        return cli_fail("%s: FROM: %s%s", build->dockerfile, error->message,
                        error->code == HUTCH_ERR_IMAGE_NOT_FOUND ? "; `hutch image pull` adds one"
                                                                 : "");
    }
    if (script_finish(script, build->base->config, &err) < 0)
        return cli_fail("%s: %s", build->dockerfile, err.message);
    for (size_t i = 0; i < script->notes.count; i++)
        cli_say("%s: %s", build->dockerfile, script->notes.items[i]);
    return 0;
}

/* The base's start command must not run: what it wrote would be in the image. */
static int open_sandbox(struct build *build, const struct hutch_snapshot *cached)
{
    struct hutch_sandbox_create_params params = build->create;

    params.ephemeral = true;
    if (cached) {
        params.snapshot = cached->id;
        params.cold = cached->incompatible != NULL;
    } else {
        params.image = build->base->id;
        params.no_start = true;
    }
    build->sandbox = create_sandbox(build->cli, &params);
    if (!build->sandbox && cached)
        cli_say("that was from the cache, which --no-cache does without");
    return build->sandbox ? 0 : STATUS_FAILED;
}

static int make_image(struct build *build, const struct hutch_image **image)
{
    auto_result const struct hutch_snapshot *snapshot = NULL;
    size_t cached = build_cache_find(build, &snapshot);
    int status;

    if (snapshot && cached == build->script.count)
        *image = build_cache_recall(build, snapshot);
    status = *image ? 0 : open_sandbox(build, snapshot);
    for (size_t i = 0; i < build->script.count && status == 0; i++) {
        const struct action *action = &build->script.actions[i];

        cli_say("[%zu/%zu] %s%s", i + 1, build->script.count, i < cached ? "cached: " : "",
                action->instruction->text);
        if (i >= cached && (status = build_perform(build, action)) == 0)
            build_cache_store(build, action);
    }
    if (status || *image)
        return status;
    cli_say("making the image");
    status = build_export(build, image);
    if (status == 0)
        build_cache_remember(build, *image);
    return status;
}

int cli_image_build(struct cli *cli)
{
    auto_with(build_fini) struct build build = {cli, .context.root = -1};
    auto_with(flags_free_pairs) struct hutch_pairs args = {0};
    auto_value const struct hutch_image *image = NULL;
    struct hutch_sandbox_create_params *create = &build.create;
    struct start_flags start = {0};
    bool json = false, no_start = false;
    const struct flag flags[] = {
        {'t', "tag", "NAME", flag_text, &build.name, "the name for the image"},
        {'f', "file", "FILE", flag_text, &build.dockerfile, "CONTEXT/Dockerfile by default"},
        {0, "build-arg", "NAME[=VALUE]", flag_env, &args, "set an ARG; without a value, to ours"},
        {0, "no-cache", NULL, flag_switch, &build.no_cache, "do every step again"},
        RULE_FLAGS(create),
        {0, "secret", "NAME[:ENV]", flag_list, &create->secrets, "let RUN use this secret"},
        {0, "cpus", "N", flag_count, &create->cpus, "virtual CPUs for the build"},
        {'m', "memory", "SIZE", flag_mib, &create->memory_mib, "memory for the build"},
        {0, "disk", "SIZE", flag_mib, &create->disk_mib, "room for what the build writes"},
        WAIT_FLAG(create),
        START_FLAGS(&start),
        {0, "no-start", NULL, flag_switch, &no_start, "drop the base's start command"},
        JSON_FLAG(&json),
        {0},
    };
    const struct hutch_image_start *own_start;
    int status;

    flags_parse(cli, flags, (struct operands){1, 1});
    if (!build.name)
        flags_refuse(cli, "expected -t NAME");
    own_start = cli_image_start(cli, &build.arena, &start);
    status = read_script(&build, cli->argv[0], args);
    if (own_start || no_start)
        build.script.config.start = own_start;

    status = status ?: build_cache_prepare(&build) ?: make_image(&build, &image);
    if (status == 0)
        cli_image_report(image, json);
    if (build.sandbox)
        create_undo(cli, build.sandbox);
    return status;
}
