/*
 * A report in words and rounded figures, for the terminal and the page alike. A sheet is an array
 * of rows, each an array of texts that are not yet escaped. The caller owns it.
 */
#pragma once

#include "base/buf.h"

#include <jansson.h>

/* The first row is the heading. A sheet with nothing under that is not worth showing. */
json_t *sheet_latency(const json_t *results);
json_t *sheet_steps(const json_t *results);
json_t *sheet_figures(const json_t *results);
json_t *sheet_daemon(const json_t *results);
json_t *sheet_daemon_steps(const json_t *results);
json_t *sheet_errors(const json_t *results);
json_t *sheet_leaks(const json_t *report);

/* These have a name and a value in each row, and no heading. */
json_t *sheet_setting(const json_t *report);
json_t *sheet_verdict(const json_t *report);

/* A member of an object, or else "" or 0. */
const char *sheet_text(const json_t *object, const char *key);
double sheet_number(const json_t *object, const char *key);
