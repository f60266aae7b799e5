#include "bench/html.h"

#include "base/text.h"
#include "bench/plot.h"
#include "bench/sheet.h"

#include <ctype.h>

static const char head[] =
    "<!doctype html>\n"
    "<html lang=\"en\">\n"
    "<meta charset=\"utf-8\">\n"
    "<meta name=\"viewport\" content=\"width=device-width, initial-scale=1\">\n"
    "<meta http-equiv=\"Content-Security-Policy\"\n"
    "  content=\"default-src 'none'; style-src 'unsafe-inline'\">\n"
    "<title>hutch bench</title>\n"
    "<style>\n"
    ":root { color-scheme: light dark; --soft: #59636e; --rule: #d8dee4; --bad: #c21f30 }\n"
    ".s0 { color: #0969da } .s1 { color: #c75100 } .s2 { color: #1a7f37 } .s3 { color: #9a45c9 }\n"
    "@media (prefers-color-scheme: dark) {\n"
    "  :root { --soft: #a2abb5; --rule: #363c44; --bad: #ff7b72 }\n"
    "  .s0 { color: #58a6ff } .s1 { color: #ffa14f } .s2 { color: #56d364 }\n"
    "  .s3 { color: #d2a8ff }\n"
    "}\n"
    "body { font: 15px/1.5 system-ui, sans-serif; max-width: 64rem; margin: 2rem auto;\n"
    "  padding: 0 1rem }\n"
    "h2 { margin: 2.5rem 0 .5rem; border-bottom: 1px solid var(--rule) }\n"
    "p, figcaption, summary, dt, th { color: var(--soft) }\n"
    "dl { display: grid; grid-template-columns: max-content 1fr; gap: .1rem 1rem }\n"
    "dd { margin: 0; overflow-wrap: anywhere }\n"
    ".bad dd:last-child { color: var(--bad); font-weight: bold }\n"
    ".sheet { overflow-x: auto; margin: 1rem 0 }\n"
    "table { border-collapse: collapse; font-variant-numeric: tabular-nums }\n"
    "th { font-size: 12px; white-space: pre }\n"
    "th, td { padding: .2rem .6rem; text-align: left; border-bottom: 1px solid var(--rule) }\n"
    "td:first-child, .figure { white-space: pre } .figure { text-align: right }\n"
    ".plots { display: flex; flex-wrap: wrap; gap: 1rem } figure { flex: 1 1 20rem; margin: 0 }\n"
    "figcaption { font-size: 13px } summary { cursor: pointer }\n"
    "svg text { font-size: 12px; fill: var(--soft) }\n"
    ".grid { stroke: var(--rule) }\n"
    ".line, .dots { fill: none; stroke: currentColor; stroke-width: 1.75; stroke-linecap: round;\n"
    "  stroke-linejoin: round }\n"
    ".dots { stroke-width: 4 } .faint { stroke-width: 1; stroke-dasharray: 2 3 }\n"
    "</style>\n"
    "<h1>hutch bench</h1>\n";

/* Every text of the report passes through here. */
static void add_text(struct buf *out, const char *text)
{
    auto_buf struct buf printable = {0};

    text_escape(&printable, text, strlen(text), "", "");
    for (const char *at = buf_text(&printable); *at; at++) {
        if (strchr("&<>\"'", *at))
            buf_printf(out, "&#%d;", *at);
        else
            buf_append(out, at, 1);
    }
}

static void add_element(struct buf *out, const char *tag, const char *class, const char *text)
{
    if (class)
        buf_printf(out, "<%s class=\"%s\">", tag, class);
    else
        buf_printf(out, "<%s>", tag);
    add_text(out, text);
    buf_printf(out, "</%s>", tag);
}

static const char *cell_at(const json_t *sheet, size_t row, size_t column)
{
    return json_string_value(json_array_get(json_array_get(sheet, row), column)) ?: "";
}

static bool has_figures(const json_t *sheet, size_t column)
{
    for (size_t row = 1; row < json_array_size(sheet); row++) {
        unsigned char first = (unsigned char)*cell_at(sheet, row, column);

        if (first && first != '-' && !isdigit(first))
            return false;
    }
    return true;
}

/* Each of these takes its sheet over. */

static void add_table(struct buf *out, json_t *sheet, const char *before, const char *after)
{
    size_t rows = json_array_size(sheet), columns = json_array_size(json_array_get(sheet, 0));

    if (rows > 1) {
        buf_printf(out, "%s<div class=\"sheet\"><table>\n", before);
        for (size_t row = 0; row < rows; row++) {
            buf_printf(out, "<tr>");
            for (size_t column = 0; column < columns; column++)
                add_element(out, row ? "td" : "th", has_figures(sheet, column) ? "figure" : NULL,
                            cell_at(sheet, row, column));
            buf_printf(out, "</tr>\n");
        }
        buf_printf(out, "</table></div>%s\n", after);
    }
    json_decref(sheet);
}

static void add_facts(struct buf *out, json_t *sheet, bool bad)
{
    buf_printf(out, "<dl%s>\n", bad ? " class=\"bad\"" : "");
    for (size_t row = 0; row < json_array_size(sheet); row++) {
        add_element(out, "dt", NULL, cell_at(sheet, row, 0));
        add_element(out, "dd", NULL, cell_at(sheet, row, 1));
    }
    buf_printf(out, "</dl>\n");
    json_decref(sheet);
}

static void add_scenario(struct buf *out, const json_t *results)
{
    json_t *result;
    size_t i;

    add_element(out, "h2", NULL, sheet_text(json_array_get(results, 0), "scenario"));
    buf_printf(out, "<dl>\n");
    json_array_foreach (results, i, result) {
        buf_printf(out, "<dt><b class=\"s%zu\">&#9679; ", i);
        add_text(out, sheet_text(result, "variant"));
        buf_printf(out, "</b></dt>");
        add_element(out, "dd", NULL, sheet_text(result, "about"));
    }
    buf_printf(out, "</dl>\n<div class=\"plots\">\n"
                    "<figure><figcaption>Latency by percentile</figcaption>\n");
    plot_percentiles(out, results);
    buf_printf(out, "</figure>\n<figure><figcaption>Latency over time: the median, and the "
                    "maximum dashed</figcaption>\n");
    plot_timeline(out, results);
    buf_printf(out, "</figure>\n</div>\n");

    add_table(out, sheet_steps(results), "", "");
    add_table(out, sheet_figures(results), "", "");
    add_table(out, sheet_daemon_steps(results),
              "<details><summary>The daemon's own steps</summary>", "</details>");
}

/* The variants of a scenario share its plots, so that they can be compared. */
static void add_scenarios(struct buf *out, const json_t *results)
{
    json_t *groups = json_object(), *result, *group;
    const char *scenario;
    size_t i;

    json_array_foreach (results, i, result) {
        scenario = sheet_text(result, "scenario");
        if (!json_object_get(result, "latency"))
            continue;
        if (!json_object_get(groups, scenario))
            json_object_set_new(groups, scenario, json_array());
        json_array_append(json_object_get(groups, scenario), result);
    }
    json_object_foreach (groups, scenario, group)
        add_scenario(out, group);
    json_decref(groups);
}

void html_render(struct buf *out, const json_t *report)
{
    const json_t *results = json_object_get(report, "results");

    buf_append(out, head, strlen(head));
    add_facts(out, sheet_setting(report), false);
    add_facts(out, sheet_verdict(report), !text_equal(sheet_text(report, "outcome"), "ok"));
    add_table(
        out, sheet_latency(results), "<h2>Latency</h2>",
        "<p>A sandbox counts as created once the command has run in it. POOL is the share of "
        "creates that the pool served. A percentile is left out if it has too few rounds.</p>");
    add_table(out, sheet_errors(results), "<h2>Errors</h2>", "");
    add_scenarios(out, results);
    add_table(out, sheet_daemon(results), "<h2>The daemon</h2>",
              "<p>CPU time of its own threads for each round, and of the turns of its event loop. "
              "Work for its other clients is included.</p>");
    add_table(out, sheet_leaks(report), "<h2>Leaks</h2>",
              "<p>Sandboxes and snapshots are the run's own. The rest are the daemon's counts, "
              "which are judged only if nothing else was using it.</p>");
    buf_printf(out, "</html>\n");
}
