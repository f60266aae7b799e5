/* `hutch tenant`, and `hutch restrict`: what a tenant has, and handing a part of it on. */
#include "base/mem.h"
#include "base/text.h"
#include "cli/flags.h"
#include "cli/json.h"
#include "cli/table.h"

#include <ctype.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>

static void add_amount(struct table *table, const struct hutch_quota *quota, uint64_t amount)
{
    if (quota->bytes)
        table_add_size(table, (amount + MiB - 1) / MiB);
    else
        table_add(table, "%" PRIu64, amount);
}

static void print_tenant(const struct hutch_tenant *tenant)
{
    auto_table struct table facts = {.columns = 2}, quotas = {.columns = 3};
    const struct hutch_ceiling *ceiling = tenant->egress;

    table_add_fact(&facts, "tenant", tenant->name);
    if (!ceiling || ceiling->allow.count == 0)
        table_add_fact(&facts, "egress", ceiling ? "none" : "any");
    for (size_t i = 0; ceiling && i < ceiling->allow.count; i++)
        table_add_fact(&facts, "egress", ceiling->allow.items[i]);

    table_add_all(&quotas, "QUOTA", "USED", "LIMIT");
    for (size_t i = 0; i < tenant->quotas.count; i++) {
        const struct hutch_quota *quota = tenant->quotas.items[i];

        table_add(&quotas, "%s", quota->name);
        add_amount(&quotas, quota, quota->used);
        if (quota->limited)
            add_amount(&quotas, quota, quota->limit);
        else
            table_add(&quotas, "-");
    }
    table_print(&facts);
    putchar('\n');
    table_print(&quotas);
}

static int show(struct cli *cli, bool json)
{
    auto_result const struct hutch_tenant *tenant = NULL;

    if (hutch_tenant_get(cli->hutch, NULL, &tenant) < 0)
        return cli_fail_call(cli);
    if (json)
        json_print(json_from_schema(&rpc_type_tenant, tenant));
    else
        print_tenant(tenant);
    return 0;
}

static void add_row(struct table *table, const struct hutch_tenant *tenant)
{
    if (table->count == 0) {
        table->columns = 1 + tenant->quotas.count;
        table_add(table, "TENANT");
        for (size_t i = 0; i < tenant->quotas.count; i++) {
            table_add(table, "%s", tenant->quotas.items[i]->name);
            for (char *letter = table->cells[table->count - 1]; *letter; letter++)
                *letter = (char)toupper(*letter);
        }
    }
    table_add(table, "%s", tenant->name);
    for (size_t i = 0; i < tenant->quotas.count; i++)
        add_amount(table, tenant->quotas.items[i], tenant->quotas.items[i]->used);
}

static int list(struct cli *cli, bool json)
{
    auto_result const struct hutch_tenant_list_result *page = NULL;
    auto_table struct table table = {.columns = 1};
    json_auto_t *all = json_array();
    int more;

    while ((more = cli_next_page(cli, hutch_tenant_list, (struct hutch_tenant_list_params){0},
                                 page)) > 0) {
        for (size_t i = 0; i < page->tenants.count; i++) {
            add_row(&table, page->tenants.items[i]);
            json_array_append_new(all, json_from_schema(&rpc_type_tenant, page->tenants.items[i]));
        }
    }
    if (more < 0)
        return cli_fail_call(cli);
    if (json)
        json_print(take_ptr(all));
    else
        table_print(&table);
    return 0;
}

int cli_tenant(struct cli *cli)
{
    bool json = false;
    const struct flag flags[] = {JSON_FLAG(&json), {0}};

    flags_parse(cli, flags, (struct operands){0, 1});
    if (cli->argc == 1 && !text_equal(cli->argv[0], "ls"))
        flags_refuse(cli, "expected 'ls', or no argument");
    return cli_connect(cli) ?: (cli->argc ? list : show)(cli, json);
}

int cli_restrict(struct cli *cli)
{
    const char *given = "process,file";
    const struct flag flags[] = {
        {0, "verbs", "VERB,...", flag_text, &given, "methods, or families (process,file)"}, {0}};
    auto_free char *copy = NULL, *path = NULL;
    auto_free const char **verbs = NULL;
    struct hutch_restriction params = {0};
    int fd, status;

    flags_parse(cli, flags, (struct operands){2, INT_MAX, .command_at = 2});
    copy = mem_strdup(given);
    params.sandbox = cli->argv[0];
    params.verbs.items = verbs = mem_resize(NULL, strlen(given) + 1, sizeof *verbs);
    for (char *rest = copy, *verb; (verb = strtok_r(NULL, ", ", &rest));)
        verbs[params.verbs.count++] = verb;
    if (cli_connect(cli) != 0)
        return STATUS_FAILED;
    if (hutch_connection_restrict(cli->hutch, &params, NULL) < 0)
        return cli_fail_call(cli);

    fd = hutch_fd(cli->hutch);
    path = mem_printf("fd:%d", fd);
    if (fcntl(fd, F_SETFD, 0) < 0 || setenv("HUTCH_SOCKET", path, 1) < 0 ||
        unsetenv("HUTCH_TENANT") < 0)
        return cli_fail("cannot hand the connection on: %m");
    execvp(cli->argv[1], cli->argv + 1);
    status = errno == ENOENT ? STATUS_NOT_FOUND : STATUS_NOT_RUNNABLE;
    cli_say("cannot run %s: %m", cli->argv[1]);
    return status;
}
