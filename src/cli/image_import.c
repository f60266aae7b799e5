/*
 * `hutch image import` and `hutch image pull`. Both upload an archive: from a file, or from a
 * program that writes one. Pulling is such a program so that `hutch` need not load libcurl.
 */
#include "base/spawn.h"
#include "base/text.h"
#include "cli/flags.h"
#include "cli/image.h"
#include "cli/relay.h"
#include "image/reference.h"
#include "rpc/schema.h"
#include "rpc/value.h"

#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <sys/pidfd.h>
#include <sys/stat.h>

struct upload {
    struct relay relay;
    struct hutch_image_import_params params;
    bool json;
    const struct hutch_image *image;
    struct error err;
};

static void on_imported(void *arg, const struct hutch_error *error, const struct hutch_image *image)
{
    struct upload *upload = arg;

    if (image)
        upload->image = rpc_value_copy(&rpc_type_image, image);
    else
        error_format(&upload->err, error->code, 0, "%s", error->message);
    relay_answered(&upload->relay, NULL);
}

/* Returns 0 once the daemon has answered, either way. */
static int send_archive(struct upload *upload, int fd, const char *name)
{
    struct relay *relay = &upload->relay;

    upload->params.stream = relay_upload(relay, fd, name);
    return relay_run(
        relay, hutch_image_import_async(relay->cli->hutch, &upload->params, on_imported, upload));
}

static int report(struct upload *upload)
{
    if (!upload->image)
        return cli_fail("%s", upload->err.message);
    cli_image_report(upload->image, upload->json);
    return 0;
}

static void upload_fini(struct upload *upload)
{
    rpc_value_free(upload->image);
}

/*
 * Sends what a program writes, if it writes anything. If it fails it has said why, which is worth
 * more than the daemon's word that the archive was cut short.
 */
static int send_output(struct upload *upload, const char *const *argv)
{
    auto_close int reader = -1, writer = -1, pidfd = -1;
    struct pollfd first;
    int ends[2], status = 0, ending;
    struct error err;

    if (pipe2(ends, O_CLOEXEC) < 0)
        return cli_fail("cannot make a pipe: %m");
    reader = ends[0];
    writer = ends[1];
    pidfd = spawn_start(
        &(struct spawn){argv, .fds = (int[]){-1, writer, STDERR_FILENO}, .fd_count = 3}, &err);
    if (pidfd < 0)
        return cli_fail("%s", err.message);
    fd_close(&writer);

    first = (struct pollfd){reader, POLLIN};
    if (poll(&first, 1, -1) < 0 || first.revents & POLLIN) {
        status = send_archive(upload, reader, argv[0]);
        first.events = 0;
        if (poll(&first, 1, 0) == 0) {
            pidfd_send_signal(pidfd, SIGKILL, NULL, 0);
            spawn_reap(pidfd);
            return status;
        }
    }
    ending = spawn_reap(pidfd);
    if (status == 0 && ending > STATUS_SIGNAL(0))
        return cli_fail("%s was ended by signal %d", argv[0], ending - STATUS_SIGNAL(0));
    return status ?: (ending ? STATUS_FAILED : 0);
}

static int send_file(struct upload *upload, const char *path)
{
    bool piped = text_equal(path, "-");
    auto_close int fd = piped ? dup(STDIN_FILENO) : open(path, O_RDONLY | O_CLOEXEC | O_NOCTTY);
    struct stat info;

    if (fd < 0 || fstat(fd, &info) < 0)
        return cli_fail("cannot read %s: %m", path);
    if (!S_ISDIR(info.st_mode))
        return send_archive(upload, fd, piped ? "standard input" : path);
    if (faccessat(fd, "oci-layout", F_OK, 0) < 0)
        return cli_fail("%s is a folder, but no OCI layout; pipe tar's output to import a root",
                        path);
    /* Links are followed, which is safe only because a layout's digests say what they must hold. */
    if (upload->params.format && upload->params.format != HUTCH_IMAGE_FORMAT_OCI)
        return cli_fail("%s is a folder, so its format can only be oci", path);
    return send_output(upload, (const char *[]){"tar", "-chf", "-", "-C", path, "oci-layout",
                                                "index.json", "blobs", NULL});
}

static int flag_format(const char *text, void *to, struct error *err)
{
    for (unsigned format = 1; format < rpc_enum_image_format.count; format++) {
        if (text_equal(text, rpc_enum_image_format.names[format])) {
            *(enum hutch_image_format *)to = format;
            return 0;
        }
    }
    return error_set(err, HUTCH_ERR_INVALID_ARGUMENT, "'%s' is not one of oci, docker, root", text);
}

int cli_image_import(struct cli *cli)
{
    auto_with(upload_fini) struct upload upload = {.relay.cli = cli};
    struct hutch_image_config config = {0};
    auto_arena struct arena arena = {0};
    struct start_flags start = {0};
    const struct flag flags[] = {
        {0, "format", "FORMAT", flag_format, &upload.params.format, "oci, docker or root"},
        {0, "pick", "NAME", flag_text, &upload.params.pick, "of several images, the one so named"},
        {'e', "env", "NAME[=VALUE]", flag_env, &config.env, "add to its ENV"},
        {'u', "user", "USER[:GROUP]", flag_text, &config.user, "replace its USER"},
        {'w', "workdir", "DIR", flag_text, &config.cwd, "replace its WORKDIR"},
        {0, "entrypoint", "WORD", flag_list, &config.entrypoint,
         "replace its ENTRYPOINT; repeat it"},
        {0, "cmd", "WORD", flag_list, &config.cmd, "replace its CMD; repeat it"},
        START_FLAGS(&start),
        JSON_FLAG(&upload.json),
        {0},
    };
    int status;

    flags_parse(cli, flags, (struct operands){2, 2});
    upload.params.name = cli->argv[1];
    config.start = cli_image_start(cli, &arena, &start);
    if (config.start || config.env.count || config.user || config.cwd || config.entrypoint.count ||
        config.cmd.count)
        upload.params.config = &config;
    status = cli_connect(cli) ?: send_file(&upload, cli->argv[0]) ?: report(&upload);

    flags_free_pairs(&config.env);
    free((void *)config.entrypoint.items);
    free((void *)config.cmd.items);
    return status;
}

int cli_image_pull(struct cli *cli)
{
    auto_with(upload_fini) struct upload upload = {.relay.cli = cli};
    const char *registry = getenv("HUTCH_REGISTRY"), *ca = NULL;
    auto_result const struct hutch_image *old = NULL;
    bool plain = false, quiet = false;
    const struct flag flags[] = {
        {0, "registry", "HOST", flag_text, &registry,
         "for a reference without one; $HUTCH_REGISTRY"},
        {0, "ca", "FILE", flag_text, &ca, "trust these certificate authorities too"},
        {0, "plain-http", NULL, flag_switch, &plain, "do without TLS"},
        {'q', "quiet", NULL, flag_switch, &quiet, "show no progress"},
        JSON_FLAG(&upload.json),
        {0},
    };
    struct reference name;
    char program[PATH_MAX];
    struct error err;
    int status;

    flags_parse(cli, flags, (struct operands){1, 2});
    if (reference_parse_name(cli->argv[cli->argc - 1], &name, &err) < 0 ||
        spawn_find_own("hutch-puller", program, &err) < 0)
        return cli_fail("%s", err.message);
    if (cli_connect(cli))
        return STATUS_FAILED;
    upload.params = (struct hutch_image_import_params){name.name, .format = HUTCH_IMAGE_FORMAT_OCI};
    if (hutch_image_get(cli->hutch, &(struct hutch_image_get_params){name.name}, &old) == 0 &&
        !text_equal(old->name, name.name))
        hutch_free(take_ptr(old));

    status =
        send_output(&upload, (const char *[]){program, cli->argv[0], registry ?: "", ca ?: "",
                                              old && old->digest ? old->digest : "",
                                              plain ? "plain" : "", quiet ? "quiet" : "", NULL});
    if (status == 0 && old && !upload.params.stream)
        upload.image = rpc_value_copy(&rpc_type_image, old);
    return status ?: report(&upload);
}
