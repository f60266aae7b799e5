/* hutch secret set, ls and rm. */
#include "base/clock.h"
#include "base/mem.h"
#include "base/text.h"
#include "base/units.h"
#include "cli/flags.h"
#include "cli/json.h"
#include "cli/rules.h"
#include "cli/secret_input.h"
#include "cli/table.h"
#include "rpc/encode.h"

#include <ctype.h>
#include <stdio.h>

struct options {
    struct hutch_strings hosts, ports, paths, methods;
    struct hutch_binding binding; /* without its rules */
    const char *file;
    uint64_t expires_ms;
    bool memory_only, json;
};

static void options_fini(struct options *options)
{
    struct hutch_strings *lists[] = {
        &options->hosts,
        &options->ports,
        &options->paths,
        &options->methods,
        &options->binding.in_headers,
        &options->binding.in_query,
    };

    for (size_t i = 0; i < ARRAY_SIZE(lists); i++)
        free((void *)lists[i]->items);
}

static int flag_path(const char *text, void *to, struct error *err)
{
    if (text[0] != '/')
        return error_set(err, HUTCH_ERR_INVALID_ARGUMENT, "'%s' does not start with /", text);
    return flag_list(text, to, err);
}

static int flag_port(const char *text, void *to, struct error *err)
{
    return units_count(text, 1, UINT16_MAX, &(uint64_t){0}, err) ?: flag_list(text, to, err);
}

static int flag_header(const char *text, void *to, struct error *err)
{
    if (*(const char **)to)
        return error_set(err, HUTCH_ERR_INVALID_ARGUMENT, "a secret sets only one header");
    return flag_text(text, to, err);
}

static int flag_expiry(const char *text, void *to, struct error *err)
{
    struct tm parts = {0};
    const char *rest = strptime(text, "%Y-%m-%dT%H:%M:%S%z", &parts);
    uint64_t *unix_ms = to;

    if (rest && !*rest) {
        long offset_s = parts.tm_gmtoff;
        time_t seconds = timegm(&parts) - offset_s;

        *unix_ms = (uint64_t)MAX(seconds, 1) * 1000;
    } else if (flag_ms(text, unix_ms, err) == 0) {
        *unix_ms += clock_unix_ms();
    } else {
        return error_set(err, HUTCH_ERR_INVALID_ARGUMENT,
                         "'%s' is neither a duration, like 2h, nor a time, like "
                         "2030-01-31T12:00:00Z",
                         text);
    }
    return 0;
}

static bool narrows_hosts(const struct options *options)
{
    return options->ports.count + options->paths.count + options->methods.count > 0;
}

static bool describes_binding(const struct options *options)
{
    const struct hutch_binding *binding = &options->binding;

    return narrows_hosts(options) || binding->header ||
           binding->in_headers.count + binding->in_query.count > 0;
}

static char *spell_rule(const struct options *options, const char *host, const char *port,
                        const char *path)
{
    auto_buf struct buf methods = {0};

    if (!narrows_hosts(options))
        return mem_strdup(host);
    for (size_t i = 0; i < options->methods.count; i++)
        buf_printf(&methods, "%s%c", options->methods.items[i],
                   i + 1 < options->methods.count ? ',' : ' ');
    for (size_t i = 0; i < methods.size; i++)
        methods.data[i] = (uint8_t)toupper(methods.data[i]);
    return mem_printf("%shttps://%s%s%s%s", buf_text(&methods), host, port ? ":" : "", port ?: "",
                      path ?: "");
}

/* One for each host, port and path. */
static struct hutch_strings spell_rules(const struct options *options)
{
    size_t ports = MAX(options->ports.count, 1), paths = MAX(options->paths.count, 1);
    size_t count = options->hosts.count * ports * paths;
    const char **rules = mem_resize(NULL, count, sizeof *rules);

    for (size_t i = 0; i < count; i++)
        rules[i] = spell_rule(options, options->hosts.items[i / paths / ports],
                              options->ports.count ? options->ports.items[i / paths % ports] : NULL,
                              options->paths.count ? options->paths.items[i % paths] : NULL);
    return (struct hutch_strings){rules, count};
}

static void add_words(struct buf *text, const char *before, struct hutch_strings words)
{
    for (size_t i = 0; i < words.count; i++)
        buf_printf(text, "%s%s%s", text->size ? ", " : "", before, words.items[i]);
}

static void add_row(struct table *table, const struct hutch_secret *secret)
{
    const struct hutch_binding *binding = secret->binding;
    auto_buf struct buf rules = {0}, places = {0};

    add_words(&rules, "", binding->rules);
    buf_printf(&places, "%s", binding->header ?: "");
    add_words(&places, "", binding->in_headers);
    add_words(&places, "?", binding->in_query);
    table_add_all(table, secret->name, rpc_enum_name(&rpc_enum_secret_state, secret->state),
                  secret->memory_only ? "memory" : "disk");
    if (secret->expires_ms)
        table_add_time(table, secret->expires_ms);
    else
        table_add(table, "-");
    table_add_all(table, buf_text(&places), buf_text(&rules));
}

static int list(struct cli *cli, bool json)
{
    auto_table struct table table = {0};
    auto_result const struct hutch_secret_list_result *page = NULL;
    struct hutch_secret_list_params params = {0};
    int more;
    json_auto_t *array = json_array();

    table_add_all(&table, "NAME", "STATE", "STORAGE", "EXPIRES", "SENT IN", "SENT TO");
    table.columns = table.count;
    while ((more = cli_next_page(cli, hutch_secret_list, params, page)) > 0) {
        for (size_t i = 0; i < page->secrets.count; i++) {
            json_array_append_new(array,
                                  json_from_schema(&rpc_type_secret, page->secrets.items[i]));
            add_row(&table, page->secrets.items[i]);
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

static int send_secret(struct cli *cli, const struct hutch_secret_set_params *params, bool json)
{
    auto_result const struct hutch_secret *secret = NULL;

    if (hutch_secret_set(cli->hutch, params, &secret) < 0)
        return cli_fail_call(cli);
    rules_warn(secret->warnings);
    if (json)
        json_print(json_from_schema(&rpc_type_secret, secret));
    else
        puts(secret->name);
    return 0;
}

static void check_set(const struct cli *cli, const struct options *options)
{
    if (cli->argc < 2)
        flags_refuse(cli, "expected 'set NAME'");
    /* What is in the way may be the value, so it is not repeated. */
    if (cli->argc > 2 || strchr(cli->argv[1], '='))
        flags_refuse(cli, "the value goes on standard input or in --file, since every user can "
                          "read a command's arguments");
    if (options->hosts.count == 0 && describes_binding(options))
        flags_refuse(cli, "a binding is replaced whole, so give its --host too");
    for (size_t i = 0; i < options->hosts.count; i++) {
        if (narrows_hosts(options) && strpbrk(options->hosts.items[i], "/ "))
            flags_refuse(cli, "with --port, --path or --method, a --host is a name and not a URL");
    }
}

static int set(struct cli *cli, const struct options *options)
{
    auto_buf struct buf value = {.wipes = true};
    struct hutch_binding binding = options->binding;
    struct error err;
    int status;

    check_set(cli, options);
    status = cli_connect(cli);
    if (status)
        return status;
    if (secret_input(options->file, &value, &err) < 0)
        return cli_fail("%s", err.message);

    binding.rules = spell_rules(options);
    status = send_secret(cli,
                         &(struct hutch_secret_set_params){
                             .name = cli->argv[1],
                             .value = {value.data, value.size},
                             .binding = binding.rules.count ? &binding : NULL,
                             .expires_ms = options->expires_ms,
                             .memory_only = options->memory_only,
                         },
                         options->json);
    for (size_t i = 0; i < binding.rules.count; i++)
        free((void *)binding.rules.items[i]);
    free((void *)binding.rules.items);
    return status;
}

static int remove_all(struct cli *cli)
{
    int status = 0;

    for (int i = 1; i < cli->argc; i++) {
        const char *name = cli->argv[i];

        if (hutch_secret_delete(cli->hutch, &(struct hutch_secret_delete_params){name}, NULL) < 0)
            status = cli_fail_call(cli);
        else
            puts(name); /* The daemon has checked that it is a plain name. */
    }
    return status;
}

int cli_secret(struct cli *cli)
{
    auto_with(options_fini) struct options options = {0};
    /* clang-format off */
    const struct flag flags[] = {
        {0, "host", "HOST", flag_list, &options.hosts, "send it to this name, or below this URL"},
        {0, "port", "PORT", flag_port, &options.ports, "only on this port; 443 by default"},
        {0, "path", "PREFIX", flag_path, &options.paths, "only at or below this path"},
        {0, "method", "METHOD", flag_list, &options.methods, "only with this method"},
        {0, "header", "TEMPLATE", flag_header, &options.binding.header,
         "set a header, such as 'Authorization: Bearer {}'"},
        {0, "in-header", "NAME", flag_list, &options.binding.in_headers,
         "replace the placeholder in this header"},
        {0, "query", "NAME", flag_list, &options.binding.in_query,
         "replace the placeholder in this query parameter"},
        {0, "expires", "WHEN", flag_expiry, &options.expires_ms,
         "stop sending it after a duration, or at a time"},
        {0, "memory-only", NULL, flag_switch, &options.memory_only, "never write it to disk"},
        {'f', "file", "PATH", flag_text, &options.file, "read the value from here"},
        JSON_FLAG(&options.json),
        {0},
    };
    /* clang-format on */

    flags_parse(cli, flags, (struct operands){1, INT_MAX});
    if (text_equal(cli->argv[0], "set"))
        return set(cli, &options);
    if (options.hosts.count || describes_binding(&options) || options.file || options.expires_ms ||
        options.memory_only)
        flags_refuse(cli, "those flags are for 'set NAME'");
    if (text_equal(cli->argv[0], "ls") && cli->argc == 1)
        return cli_connect(cli) ?: list(cli, options.json);
    if (text_equal(cli->argv[0], "rm") && cli->argc > 1)
        return cli_connect(cli) ?: remove_all(cli);
    flags_refuse(cli, "expected %s", cli->command->operands);
}
