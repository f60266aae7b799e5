#include "daemon/exposition.h"

#include <inttypes.h>
#include <string.h>

/* A family if it has a name, and otherwise a series. */
struct entry {
    const char *name, *type, *help;
    size_t labels_at; /* where they are, with a comma after each */
    double value;
    bool is_histogram;
    struct histogram histogram;
};

void exposition_fini(struct exposition *exposition)
{
    buf_fini(&exposition->entries);
    buf_fini(&exposition->labels);
}

void exposition_family(struct exposition *exposition, const char *name, const char *type,
                       const char *help)
{
    struct entry entry = {name, type, help};

    buf_append(&exposition->entries, &entry, sizeof entry);
}

static void add_label(struct buf *out, const char *name, const char *value)
{
    buf_append(out, name, strlen(name));
    buf_append(out, "=\"", 2);
    while (*value) {
        size_t plain = strcspn(value, "\\\"\n");

        buf_append(out, value, plain);
        value += plain;
        if (*value) {
            buf_printf(out, "\\%c", *value == '\n' ? 'n' : *value);
            value++;
        }
    }
    buf_append(out, "\",", 2);
}

void exposition_add(struct exposition *exposition, double value, const struct histogram *histogram,
                    const char *const *labels)
{
    struct entry entry = {
        .labels_at = exposition->labels.size,
        .value = value,
        .is_histogram = histogram != NULL,
    };

    if (histogram)
        entry.histogram = *histogram;
    for (; labels[0]; labels += 2)
        add_label(&exposition->labels, labels[0], labels[1]);
    buf_append(&exposition->labels, "", 1);
    buf_append(&exposition->entries, &entry, sizeof entry);
}

static void print_line(struct buf *out, const char *name, const char *suffix, const char *labels,
                       double value)
{
    buf_printf(out, "%s%s", name, suffix);
    if (labels[0])
        buf_printf(out, "{%.*s}", (int)strlen(labels) - 1, labels);
    buf_printf(out, " %.15g\n", value);
}

static void print_histogram(struct buf *out, const char *name, const char *labels,
                            const struct histogram *histogram)
{
    uint64_t so_far = 0;

    for (size_t i = 0; i < HISTOGRAM_BOUNDS; i++) {
        so_far += histogram->buckets[i];
        buf_printf(out, "%s_bucket{%sle=\"%g\"} %" PRIu64 "\n", name, labels,
                   histogram_bounds_us[i] / 1e6, so_far);
    }
    buf_printf(out, "%s_bucket{%sle=\"+Inf\"} %" PRIu64 "\n", name, labels, histogram->count);
    print_line(out, name, "_sum", labels, (double)histogram->sum_ns / 1e9);
    print_line(out, name, "_count", labels, (double)histogram->count);
}

void exposition_print(const struct exposition *exposition, struct buf *out)
{
    const struct entry *entries = (const struct entry *)exposition->entries.data;
    const char *name = "";

    for (size_t i = 0; i < exposition->entries.size / sizeof *entries; i++) {
        const struct entry *entry = &entries[i];
        const char *labels = (const char *)exposition->labels.data + entry->labels_at;

        if (entry->name) {
            name = entry->name;
            buf_printf(out, "# HELP %s %s\n# TYPE %s %s\n", name, entry->help, name, entry->type);
        } else if (entry->is_histogram) {
            print_histogram(out, name, labels, &entry->histogram);
        } else {
            print_line(out, name, "", labels, entry->value);
        }
    }
}
