/* Egress rules on the command line, and in the files that it names. */
#pragma once

#include "cli/flags.h"
#include "cli/table.h"

/* For any parameters that have `allow` and `deny`. */
/* clang-format off */
#define RULE_FLAGS(params) \
    {0, "allow", "RULE", flag_allow, &(params)->allow, "let the sandbox reach this, such as example.com"}, \
    {0, "deny", "RULE", flag_deny, &(params)->deny, "keep it from this, whatever is allowed"}, \
    {0, "allow-file", "FILE", flag_allow_file, &(params)->allow, "allow each rule in a file, one to a line"}, \
    {0, "deny-file", "FILE", flag_deny_file, &(params)->deny, "deny each rule in a file"}
/* clang-format on */

/* Each checks its rules, and adds their canonical text to a struct hutch_strings. */
flag_fn flag_allow;
flag_fn flag_deny;
flag_fn flag_allow_file;
flag_fn flag_deny_file;

void rules_free(struct hutch_strings *rules);

/* Writes a reply's warnings on standard error. */
void rules_warn(struct hutch_strings warnings);

/* Adds rows for the rules and the traffic to a table of two columns. */
void rules_add_rows(struct table *table, const struct hutch_policy *policy);
