#include "cli/table.h"

#include "base/mem.h"
#include "base/text.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <time.h>

#define GUTTER 2

void table_add(struct table *table, const char *format, ...)
{
    auto_buf struct buf cell = {0};
    auto_free char *text = NULL;
    va_list args;

    va_start(args, format);
    mem_check(vasprintf(&text, format, args) < 0 ? NULL : text);
    va_end(args);

    text_escape(&cell, text, strlen(text), "", "");
    if (powerof2(table->count))
        table->cells = mem_resize(table->cells, 2 * table->count + 1, sizeof(char *));
    table->cells[table->count++] = mem_strdup(buf_text(&cell));
}

void table_add_list(struct table *table, const char *const *texts)
{
    for (; *texts; texts++)
        table_add(table, "%s", *texts);
}

void table_add_size(struct table *table, uint64_t mib)
{
    if (mib < 1024)
        table_add(table, "%" PRIu64 "M", mib);
    else
        table_add(table, "%.*fG", mib % 1024 ? 1 : 0, (double)mib / 1024);
}

void table_add_duration(struct table *table, uint64_t us)
{
    static const struct {
        const char *name;
        double us;
    } units[] = {{"d", 86400e6}, {"h", 3600e6}, {"m", 60e6}, {"s", 1e6}, {"ms", 1e3}, {"us", 1}};
    size_t unit = 0;
    double count;

    while (unit < ARRAY_SIZE(units) - 1 && (double)us < units[unit].us)
        unit++;
    count = (double)us / units[unit].us;
    table_add(table, "%.*f%s", count < 10 ? 1 : 0, count, units[unit].name);
}

void table_add_time(struct table *table, uint64_t unix_ms)
{
    time_t seconds = (time_t)(unix_ms / 1000);
    char text[64] = "?";
    struct tm local;

    if (localtime_r(&seconds, &local))
        strftime(text, sizeof text, "%F %T %z", &local);
    table_add(table, "%s", text);
}

void table_add_pairs(struct table *table, const struct hutch_pairs *pairs)
{
    auto_buf struct buf text = {0};

    for (size_t i = 0; i < pairs->count; i++)
        buf_printf(&text, "%s%s=%s", i ? "," : "", pairs->items[i].key, pairs->items[i].value);
    table_add(table, "%s", pairs->count ? buf_text(&text) : "-");
}

struct table *table_row(struct table *table, const char *name)
{
    table_add(table, "%s:", name);
    return table;
}

void table_add_fact(struct table *table, const char *name, const char *text)
{
    if (text)
        table_add(table_row(table, name), "%s", text);
}

/* In characters, of text that is known to be UTF-8. */
static size_t width(const char *text)
{
    size_t count = 0;

    for (; *text; text++)
        count += (*text & 0xc0) != 0x80;
    return count;
}

void table_print(const struct table *table)
{
    auto_free size_t *widths = mem_zalloc(table->columns * sizeof *widths);
    size_t gap = 0;

    for (size_t i = 0; i < table->count; i++)
        widths[i % table->columns] = MAX(widths[i % table->columns], width(table->cells[i]));

    for (size_t i = 0; i < table->count; i++) {
        const char *cell = table->cells[i];
        size_t column = i % table->columns;

        /* The gap is put off until there is text after it, so that no line ends in spaces. */
        if (*cell) {
            printf("%*s%s", (int)gap, "", cell);
            gap = 0;
        }
        gap += widths[column] - width(cell) + GUTTER;
        if (column == table->columns - 1) {
            putchar('\n');
            gap = 0;
        }
    }
}

void table_fini(struct table *table)
{
    for (size_t i = 0; i < table->count; i++)
        free(table->cells[i]);
    free(take_ptr(table->cells));
    table->count = 0;
}
