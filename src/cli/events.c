/* hutch events: the daemon's stream, one event a line. */
#include "base/mem.h"
#include "base/text.h"
#include "base/units.h"
#include "cli/flags.h"
#include "cli/json.h"

#include <inttypes.h>
#include <signal.h>
#include <stdio.h>
#include <time.h>

#define PAGE_SIZE_MAX 1000
#define WAIT_MS 60000
#define KINDS_MAX 32

struct view {
    struct hutch_event_read_params params;
    char *kinds[KINDS_MAX];
    char *id; /* of the sandbox, so that a name keeps its meaning if another sandbox takes it */
    bool follow, json;
};

static int flag_kinds(const char *text, void *to, struct error *err)
{
    auto_free char *copy = mem_strdup(text);
    struct view *view = to;

    for (char *rest = copy, *kind; (kind = strsep(&rest, ","));) {
        size_t size = strspn(kind, "abcdefghijklmnopqrstuvwxyz_.");

        if (size == 0 || (kind[size] && !text_equal(kind + size - 1, ".*")))
            return error_set(err, HUTCH_ERR_INVALID_ARGUMENT,
                             "'%s' is not a kind, such as net.denied, or a family, such as net",
                             kind);
        if (view->params.kinds.count == KINDS_MAX)
            return error_set(err, HUTCH_ERR_INVALID_ARGUMENT, "there are over %d", KINDS_MAX);
        view->kinds[view->params.kinds.count++] = mem_printf("%.*s", (int)size, kind);
    }
    return 0;
}

static int flag_cursor(const char *text, void *to, struct error *err)
{
    *(uint64_t *)to = INT64_MAX;
    return text_equal(text, "now") ? 0 : units_count(text, 0, INT64_MAX, to, err);
}

/* The daemon has escaped it, backslashes too. To do the rest again costs nothing, and trusts less.
 */
static void add_word(struct buf *line, const char *before, const char *text)
{
    const char *quote = !text[0] || strpbrk(text, " \"") ? "\"" : "";

    buf_printf(line, "%s%s", before, quote);
    text_escape(line, text, strlen(text), "", "\"");
    buf_printf(line, "%s", quote);
}

static void print_text(const struct hutch_event *event)
{
    time_t seconds = (time_t)(event->time_ms / 1000);
    auto_buf struct buf line = {0};
    char date[32] = "?";
    struct tm utc;

    if (gmtime_r(&seconds, &utc))
        strftime(date, sizeof date, "%FT%T", &utc);
    buf_printf(&line, "%" PRIu64 " %s.%03uZ", event->seq, date, (unsigned)(event->time_ms % 1000));
    add_word(&line, " ", event->sandbox ?: "-");
    add_word(&line, " ", event->caller);
    add_word(&line, " ", event->kind);
    for (size_t i = 0; i < event->details.count; i++) {
        add_word(&line, " ", event->details.items[i].key);
        add_word(&line, "=", event->details.items[i].value);
    }
    puts(buf_text(&line));
}

static void print_json(const struct hutch_event *event)
{
    json_t *object = json_from_schema(&rpc_type_event, event);

    json_dumpf(object, stdout, JSON_COMPACT | JSON_ENSURE_ASCII);
    putchar('\n');
    json_decref(object);
}

static int print_page(const struct view *view, const struct hutch_event_read_result *page)
{
    if (page->missed)
        cli_say("missed up to %" PRIu64 " events between %" PRIu64 " and %" PRIu64
                ", which the daemon no longer has",
                page->missed, view->params.after + 1, page->next);
    for (size_t i = 0; i < page->events.count; i++)
        (view->json ? print_json : print_text)(page->events.items[i]);
    return fflush(stdout) != 0 || ferror(stdout) ? STATUS_FAILED : 0;
}

/* Finds the sandbox, and the number of the newest event. */
static int look_ahead(struct cli *cli, struct view *view, uint64_t *newest)
{
    struct hutch_event_read_params now = {.after = INT64_MAX, .sandbox = view->params.sandbox};
    auto_result const struct hutch_event_read_result *page = NULL;

    if (hutch_event_read(cli->hutch, &now, &page) < 0)
        return cli_fail_call(cli);
    if (now.sandbox && !page->sandbox && !view->follow)
        return cli_fail("there is no sandbox '%s', and no event of one", now.sandbox);
    if (now.sandbox && !page->sandbox)
        cli_say("there is no sandbox '%s' yet; waiting for one", now.sandbox);
    view->id = mem_strdup(page->sandbox);
    *newest = page->next;
    return 0;
}

static int print_pages(struct cli *cli, struct view *view)
{
    struct hutch_event_read_params *params = &view->params;
    uint64_t newest = 0;
    int status = look_ahead(cli, view, &newest);

    params->after = MIN(params->after, newest);
    params->wait_ms = view->follow ? WAIT_MS : 0;
    while (status == 0 && (view->follow || params->after < newest)) {
        auto_result const struct hutch_event_read_result *page = NULL;

        params->sandbox = view->id ?: params->sandbox;
        if (hutch_event_read(cli->hutch, params, &page) < 0)
            return cli_fail("%s; go on with --after %" PRIu64,
                            hutch_last_error(cli->hutch)->message, params->after);
        status = print_page(view, page);
        view->id = view->id ?: mem_strdup(page->sandbox);
        params->after = page->next;
    }
    return status;
}

int cli_events(struct cli *cli)
{
    struct view view = {.params.limit = PAGE_SIZE_MAX};
    const struct flag flags[] = {
        {'s', "sandbox", "SANDBOX", flag_text, &view.params.sandbox, "the same as the operand"},
        {'k', "kind", "KIND,...", flag_kinds, &view, "only these, such as net or exec.started"},
        {0, "after", "CURSOR", flag_cursor, &view.params.after, "only after this number, or 'now'"},
        {'f', "follow", NULL, flag_switch, &view.follow, "wait for more"},
        {0, "json", NULL, flag_switch, &view.json, "print one JSON object a line"},
        {0},
    };
    int status;

    flags_parse(cli, flags, (struct operands){0, 1});
    if (cli->argc > 0 && view.params.sandbox)
        flags_refuse(cli, "name the sandbox once");
    view.params.sandbox = cli->argc > 0 ? cli->argv[0] : view.params.sandbox;
    view.params.kinds.items = (const char *const *)view.kinds;

    /* A reader that has had enough, such as head(1), ends us quietly, whatever our parent set. */
    signal(SIGPIPE, SIG_DFL);
    status = cli_connect(cli) ?: print_pages(cli, &view);

    for (size_t i = 0; i < view.params.kinds.count; i++)
        free(view.kinds[i]);
    free(view.id);
    return status;
}
