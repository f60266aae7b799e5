/* A command's flags as one table, from which both the parser and --help work. */
#pragma once

#include "base/error.h"
#include "cli/cli.h"
#include "rpc/type.h"

#include <limits.h>

/* Stores what `text` means in `*to`. */
typedef int flag_fn(const char *text, void *to, struct error *err);

/* A table ends with a zeroed row. Every command has --help, --socket and --tenant besides. */
struct flag {
    char letter; /* may be 0 */
    const char *name;
    const char *value; /* what --help calls its value; NULL if it takes none */
    flag_fn *parse;
    void *to;
    const char *help;
};

struct operands {
    int min, max;
    int command_at; /* from this operand on (the first is 1), nothing is a flag; 0 for never */
};

/* Leaves the operands in `cli`. After --help or a mistake, it exits. */
void flags_parse(struct cli *cli, const struct flag *flags, struct operands operands);

/* Reports a mistake in the arguments, and exits. */
_Noreturn void flags_refuse(const struct cli *cli, const char *format, ...) printf_like(2);

flag_fn flag_switch;  /* bool */
flag_fn flag_text;    /* const char * */
flag_fn flag_count;   /* uint32_t, from 1 */
flag_fn flag_mib;     /* uint32_t, from 1 */
flag_fn flag_ms;      /* uint64_t, from 1 */
flag_fn flag_wait_ms; /* uint32_t, from 0 */
flag_fn flag_list;    /* adds to a struct hutch_strings; free() its items */
flag_fn flag_label;   /* adds to a struct hutch_pairs */
flag_fn flag_env;     /* the same; a bare name takes our own value, if we have one */

/* For a flag_fn whose `to` is an enum of the schema. */
int flags_choose(const struct rpc_enum *choices, const char *text, unsigned *to, struct error *err);

void flags_free_pairs(struct hutch_pairs *pairs);

/* clang-format off */
#define JSON_FLAG(json) {0, "json", NULL, flag_switch, json, "print JSON"}

#define FROM_FLAG(params) \
    {0, "from", "SNAPSHOT", flag_text, &(params)->snapshot, "a snapshot, in place of an image and sizes"}

/* For any parameters that choose a template. */
#define TEMPLATE_FLAGS(params) \
    {0, "image", "NAME", flag_text, &(params)->image, "the root image"}, \
    {0, "cpus", "N", flag_count, &(params)->cpus, "virtual CPUs"}, \
    {'m', "memory", "SIZE", flag_mib, &(params)->memory_mib, "memory, such as 512M or 2G"}, \
    {0, "disk", "SIZE", flag_mib, &(params)->disk_mib, "room for what the sandbox writes"}
/* clang-format on */
