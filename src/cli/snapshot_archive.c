/* `hutch snapshot export`, `import` and `key`. */
#include "base/mem.h"
#include "base/random.h"
#include "base/text.h"
#include "cli/json.h"
#include "cli/relay.h"
#include "cli/snapshot.h"
#include "rpc/value.h"

#include <fcntl.h>
#include <libgen.h>
#include <stdio.h>
#include <sys/stat.h>

struct upload {
    struct relay relay;
    const struct hutch_snapshot *snapshot;
};

static void on_exported(void *relay, const struct hutch_error *error,
                        const struct hutch_empty *none)
{
    relay_answered(relay, error);
}

static int export_to(struct cli *cli, int fd, const char *name)
{
    struct relay relay = {cli};
    struct hutch_snapshot_export_params params = {cli->argv[0], relay_download(&relay, fd, name)};

    return relay_run(&relay, hutch_snapshot_export_async(cli->hutch, &params, on_exported, &relay));
}

/* The archive gets its name once it is whole. It has a guest's memory, so it is private. */
static int export_to_file(struct cli *cli, const char *path)
{
    auto_free char *copy = mem_strdup(path), *draft = NULL;
    auto_close int fd = -1;
    struct stat info;
    char id[ID_SIZE];
    int status;

    if (stat(path, &info) == 0 && !S_ISREG(info.st_mode)) {
        fd = open(path, O_WRONLY | O_CLOEXEC | O_NOCTTY);
        return fd < 0 ? cli_fail("cannot write to %s: %m", path) : export_to(cli, fd, path);
    }
    random_id(id);
    draft = mem_printf("%s/.hutch-%s", dirname(copy), id);
    fd = open(draft, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    if (fd < 0)
        return cli_fail("cannot write to %s: %m", path);
    status = export_to(cli, fd, path);
    if (status == 0 && (fsync(fd) < 0 || rename(draft, path) < 0))
        status = cli_fail("cannot write to %s: %m", path);
    if (status)
        unlink(draft);
    return status;
}

int cli_snapshot_export(struct cli *cli)
{
    const char *path = "-";
    const struct flag flags[] = {
        {'o', "output", "FILE", flag_text, &path, "write to this, not to standard output"}, {0}};

    flags_parse(cli, flags, (struct operands){1, 1});
    if (!text_equal(path, "-"))
        return cli_connect(cli) ?: export_to_file(cli, path);
    if (isatty(STDOUT_FILENO))
        flags_refuse(cli, "an archive is not for a terminal; give -o FILE, or redirect it");
    return cli_connect(cli) ?: export_to(cli, STDOUT_FILENO, "standard output");
}

static void on_imported(void *arg, const struct hutch_error *error,
                        const struct hutch_snapshot *snapshot)
{
    struct upload *upload = arg;

    if (snapshot)
        upload->snapshot = rpc_value_copy(&rpc_type_snapshot, snapshot);
    relay_answered(&upload->relay, error);
}

static int import_from(struct cli *cli, const char *path,
                       struct hutch_snapshot_import_params params, bool json)
{
    bool piped = text_equal(path, "-");
    auto_close int fd = piped ? dup(STDIN_FILENO) : open(path, O_RDONLY | O_CLOEXEC | O_NOCTTY);
    struct upload upload = {{cli}};
    int status;

    if (fd < 0)
        return cli_fail("cannot read %s: %m", path);
    params.stream = relay_upload(&upload.relay, fd, piped ? "standard input" : path);
    status = relay_run(&upload.relay,
                       hutch_snapshot_import_async(cli->hutch, &params, on_imported, &upload));
    if (upload.snapshot)
        cli_snapshot_report(upload.snapshot, json);
    rpc_value_free(upload.snapshot);
    return status;
}

int cli_snapshot_import(struct cli *cli)
{
    struct hutch_snapshot_import_params params = {0};
    bool json = false;
    const struct flag flags[] = {SNAPSHOT_FLAGS(&params), JSON_FLAG(&json), {0}};
    int status;

    flags_parse(cli, flags, (struct operands){1, 1});
    status = cli_connect(cli) ?: import_from(cli, cli->argv[0], params, json);
    flags_free_pairs(&params.labels);
    return status;
}

int cli_snapshot_key(struct cli *cli)
{
    auto_result const struct hutch_snapshot_key_result *result = NULL;
    bool json = false;

    flags_parse(cli, (const struct flag[]){JSON_FLAG(&json), {0}}, (struct operands){0});
    if (cli_connect(cli))
        return STATUS_FAILED;
    if (hutch_snapshot_key(cli->hutch, NULL, &result) < 0)
        return cli_fail_call(cli);
    if (json)
        json_print(json_from_schema(&rpc_type_snapshot_key_result, result));
    else
        puts(result->key);
    return 0;
}
