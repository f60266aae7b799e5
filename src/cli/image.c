/* `hutch image`, and those of its commands that move no bytes. */
#include "cli/image.h"

#include "base/mem.h"
#include "base/text.h"
#include "cli/flags.h"
#include "cli/json.h"
#include "cli/table.h"
#include "image/reference.h"
#include "rpc/value.h"

#include <stdio.h>

static void print_line(const char *text)
{
    auto_buf struct buf line = {0};

    text_escape(&line, text, strlen(text), "", "");
    puts(buf_text(&line));
}

void cli_image_report(const struct hutch_image *image, bool json)
{
    if (json)
        json_print(json_from_schema(&rpc_type_image, image));
    else
        print_line(image->id);
}

int cli_image_command(struct cli *cli, const char *name, const struct hutch_image_config **command)
{
    auto_result const struct hutch_image *image = NULL;
    auto_free const char **words = NULL;
    struct hutch_strings first, rest;

    if (hutch_image_get(cli->hutch, &(struct hutch_image_get_params){name}, &image) < 0)
        return cli_fail_call(cli);
    first = image->config->entrypoint;
    rest = image->config->cmd;
    if (first.count + rest.count == 0)
        return cli_fail("%s has no ENTRYPOINT or CMD, so give a command", image->name);

    words = mem_resize(NULL, first.count + rest.count, sizeof *words);
    for (size_t i = 0; i < first.count + rest.count; i++)
        words[i] = i < first.count ? first.items[i] : rest.items[i - first.count];
    *command =
        rpc_value_copy(&rpc_type_image_config,
                       &(struct hutch_image_config){.cmd = {words, first.count + rest.count}});
    return 0;
}

static void add_row(struct table *table, const struct hutch_image *image)
{
    table_add(table, "%s", image->name);
    table_add(table, "%.*s", REFERENCE_ID_MIN, strchrnul(image->id, ':') + 1);
    table_add_size(table, howmany(image->size, MiB));
    if (image->stock)
        table_add(table, "stock");
    else
        table_add_time(table, image->named_ms);
}

static int list(struct cli *cli)
{
    auto_table struct table table = {0};
    json_auto_t *array = json_array();
    auto_result const struct hutch_image_list_result *page = NULL;
    struct hutch_image_list_params params = {0};
    int more;
    bool quiet = false, json = false;
    const struct flag flags[] = {
        {'q', "quiet", NULL, flag_switch, &quiet, "print names alone"}, JSON_FLAG(&json), {0}};

    flags_parse(cli, flags, (struct operands){0});
    if (quiet && json)
        flags_refuse(cli, "choose one of --quiet and --json");
    if (cli_connect(cli))
        return STATUS_FAILED;
    if (!quiet)
        table_add_all(&table, "NAME", "ID", "SIZE", "NAMED");
    table.columns = MAX(table.count, 1);
    while ((more = cli_next_page(cli, hutch_image_list, params, page)) > 0) {
        for (size_t i = 0; i < page->images.count; i++) {
            const struct hutch_image *image = page->images.items[i];

            if (json)
                json_array_append_new(array, json_from_schema(&rpc_type_image, image));
            else if (quiet)
                table_add(&table, "%s", image->name);
            else
                add_row(&table, image);
        }
    }
    if (more < 0)
        return cli_fail_call(cli);

    if (json)
        json_print(take_ptr(array));
    else
        table_print(&table);
    return 0;
}

static int inspect(struct cli *cli)
{
    auto_result const struct hutch_image *image = NULL;
    bool json = true;

    flags_parse(cli, (const struct flag[]){JSON_FLAG(&json), {0}}, (struct operands){1, 1});
    if (cli_connect(cli))
        return STATUS_FAILED;
    if (hutch_image_get(cli->hutch, &(struct hutch_image_get_params){cli->argv[0]}, &image) < 0)
        return cli_fail_call(cli);
    cli_image_report(image, json);
    return 0;
}

static int tag(struct cli *cli)
{
    auto_result const struct hutch_image *image = NULL;
    bool json = false;

    flags_parse(cli, (const struct flag[]){JSON_FLAG(&json), {0}}, (struct operands){2, 2});
    if (cli_connect(cli))
        return STATUS_FAILED;
    if (hutch_image_tag(cli->hutch, &(struct hutch_image_tag_params){cli->argv[0], cli->argv[1]},
                        &image) < 0)
        return cli_fail_call(cli);
    cli_image_report(image, json);
    return 0;
}

static int remove_all(struct cli *cli)
{
    int status = 0;

    flags_parse(cli, (const struct flag[]){{0}}, (struct operands){1, INT_MAX});
    if (cli_connect(cli))
        return STATUS_FAILED;
    for (int i = 0; i < cli->argc; i++) {
        auto_result const struct hutch_image_delete_result *removed = NULL;
        struct hutch_image_delete_params params = {cli->argv[i]};

        if (hutch_image_delete(cli->hutch, &params, &removed) < 0)
            status = cli_fail_call(cli);
        for (size_t j = 0; removed && j < removed->names.count; j++)
            print_line(removed->names.items[j]);
    }
    return status;
}

static const struct command commands[] = {
    {"image pull", cli_image_pull, "REFERENCE [NAME]", "Fetch an image from a registry",
     "REFERENCE is HOST[:PORT]/PATH[:TAG][@DIGEST]. Credentials come from Docker's config.json."},
    {"image import", cli_image_import, "FILE NAME", "Make an image from an archive",
     "FILE is a tar archive, or - for standard input: an OCI layout, the output of `docker save`,\n"
     "or a root. It may be compressed. It may also be the folder of an OCI layout."},
    {"image build", cli_image_build, "-t NAME CONTEXT", "Make an image from a Dockerfile",
     "CONTEXT is the folder that COPY reads. RUN has no network beyond what --allow gives it."},
    {"image cache", cli_image_cache, "", "List or clear the cache of builds"},
    {"image ls", list, "", "List images"},
    {"image inspect", inspect, "IMAGE", "Describe an image, as JSON"},
    {"image tag", tag, "IMAGE NAME", "Point a name at an image"},
    {"image rm", remove_all, "IMAGE...", "Remove names, and images that then have none",
     "An id or a digest stands for all of that image's names."},
};

int cli_image(struct cli *cli)
{
    flags_parse(cli, (const struct flag[]){{0}}, (struct operands){1, INT_MAX, .command_at = 1});
    for (size_t i = 0; i < ARRAY_SIZE(commands); i++) {
        if (text_equal(commands[i].name + strlen("image "), cli->argv[0])) {
            cli->command = &commands[i];
            return commands[i].run(cli);
        }
    }
    flags_refuse(cli, "expected %s", cli->command->operands);
}
