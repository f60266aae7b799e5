/* Making a sandbox, for every command that does. */
#pragma once

#include "cli/flags.h"
#include "cli/rules.h"
#include "cli/schedule.h"

#define auto_create_params auto_with(create_params_fini)

/* All but -e, which `run` shares with the flags of its command. */
/* clang-format off */
#define CREATE_FLAGS(params) \
    TEMPLATE_FLAGS(params), \
    FROM_FLAG(params), \
    COLD_FLAG(params), \
    RULE_FLAGS(params), \
    {0, "name", "NAME", flag_text, &(params)->name, "a name to use in place of the id"}, \
    {'l', "label", "KEY=VALUE", flag_label, &(params)->labels, "add a label"}, \
    {0, "secret", "NAME[:ENV]", flag_list, &(params)->secrets, "let it use this secret"}, \
    {0, "ttl", "DURATION", flag_ms, &(params)->ttl_ms, "end the sandbox after this long"}, \
    SCHEDULE_FLAGS(params), \
    WAIT_FLAG(params), \
    {0, "no-start", NULL, flag_switch, &(params)->no_start, "skip the image's start command"}, \
    {0, "idempotency-key", "KEY", flag_text, &(params)->idempotency_key, \
     "a repeat with this key gets the same sandbox"}

#define COLD_FLAG(params) \
    {0, "cold", NULL, flag_switch, &(params)->cold, "boot from the saved disk, without the processes"}

#define WAIT_FLAG(params) \
    {0, "wait", "DURATION", flag_wait_ms, &(params)->wait_ms, "if the host is full, wait for room"}

#define ENV_FLAG(env) \
    {'e', "env", "NAME[=VALUE]", flag_env, env, "set a variable; without a value, pass ours"}
/* clang-format on */

void create_params_fini(struct hutch_sandbox_create_params *params);

/*
 * Returns the sandbox, for rpc_value_free() to release, or NULL after saying why not. If it takes
 * long, a user at a terminal is told why.
 */
const struct hutch_sandbox *create_sandbox(struct cli *cli,
                                           const struct hutch_sandbox_create_params *params);

/* Destroys an ephemeral sandbox, unless it has gone already. Returns 0 or a status. */
int create_undo(struct cli *cli, const struct hutch_sandbox *sandbox);
