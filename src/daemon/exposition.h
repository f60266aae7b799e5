/*
 * Prometheus's text format. Adding a series only copies it, so that the loop can collect and a
 * worker do the printing. A zeroed one is empty.
 */
#pragma once

#include "base/buf.h"
#include "base/histogram.h"

struct exposition {
    struct buf entries, labels;
};

void exposition_fini(struct exposition *exposition);

/* Begins the family that the next series belong to. The three are literals. */
void exposition_family(struct exposition *exposition, const char *name, const char *type,
                       const char *help);

/* After the figure come pairs of a label's name and its value, which may be anyone's UTF-8. */
#define exposition_value(exposition, value, ...)                                                   \
    exposition_add(exposition, (double)(value), NULL,                                              \
                   (const char *[]){NULL, ##__VA_ARGS__, NULL} + 1)
#define exposition_histogram(exposition, histogram, ...)                                           \
    exposition_add(exposition, 0, histogram, (const char *[]){NULL, ##__VA_ARGS__, NULL} + 1)

void exposition_add(struct exposition *exposition, double value, const struct histogram *histogram,
                    const char *const *labels);

void exposition_print(const struct exposition *exposition, struct buf *out);
