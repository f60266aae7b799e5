/*
 * What every command is given. A command returns the program's exit status, having said on
 * standard error whatever went wrong.
 */
#pragma once

#include "base/scope.h"

#include <hutch/hutch.h>

#define STATUS_TIMEOUT 124
#define STATUS_FAILED 125 /* hutch's own failure, as against the guest's */
#define STATUS_NOT_RUNNABLE 126
#define STATUS_NOT_FOUND 127
#define STATUS_SIGNAL(number) (128 + (number))

#define auto_result auto_with(cli_release_result)

struct cli;

struct command {
    const char *name;
    int (*run)(struct cli *cli);
    const char *operands; /* for the usage line */
    const char *summary;
    const char *details; /* may be NULL */
};

struct cli {
    const struct command *command;

    /* The command's name and arguments; after flags_parse(), its operands alone. */
    int argc;
    char **argv;

    const char *socket;  /* NULL unless --socket was given */
    const char *tenant;  /* the same, for --tenant */
    struct hutch *hutch; /* main() closes it */
};

/* From --tenant or the environment; or NULL. */
const char *cli_chosen_tenant(const struct cli *cli);

/* Each returns 0, or a status. The second stays what it is, even if a tenant has been chosen. */
int cli_connect(struct cli *cli);
int cli_connect_as_self(struct cli *cli);

/* Writes one escaped line on standard error. */
void cli_say(const char *format, ...) printf_like(1);
#define cli_fail(...) (cli_say(__VA_ARGS__), STATUS_FAILED)

/* Each of these says why a call failed, and returns the status for that. */
int cli_fail_with(const struct hutch_error *error);
int cli_fail_call(const struct cli *cli);

/*
 * Puts the next page of a listing in `page`, an auto_result that starts out NULL, by calling `list`
 * with the struct `params`. Yields 1, or 0 after the last page, or -1 if the call failed.
 */
#define cli_next_page(cli, list, params, page)                                                     \
    ({                                                                                             \
        auto_result __typeof__(page) last_ = take_ptr(page);                                       \
        __typeof__(params) next_ = params;                                                         \
                                                                                                   \
        next_.cursor = last_ ? last_->next : NULL;                                                 \
        last_ && !last_->next ? 0 : list((cli)->hutch, &next_, &(page)) < 0 ? -1 : 1;              \
    })

static inline void cli_release_result(void *variable)
{
    hutch_free(*(void **)variable);
}

int cli_attach(struct cli *cli);
int cli_bench(struct cli *cli);
int cli_ca(struct cli *cli);
int cli_cp(struct cli *cli);
int cli_create(struct cli *cli);
int cli_df(struct cli *cli);
int cli_doctor(struct cli *cli);
int cli_drain(struct cli *cli);
int cli_events(struct cli *cli);
int cli_exec(struct cli *cli);
int cli_fork(struct cli *cli);
int cli_grant(struct cli *cli);
int cli_health(struct cli *cli);
int cli_image(struct cli *cli);
int cli_inspect(struct cli *cli);
int cli_kill(struct cli *cli);
int cli_logs(struct cli *cli);
int cli_ls(struct cli *cli);
int cli_metrics(struct cli *cli);
int cli_pause(struct cli *cli);
int cli_policy(struct cli *cli);
int cli_pool(struct cli *cli);
int cli_port(struct cli *cli);
int cli_prune(struct cli *cli);
int cli_ps(struct cli *cli);
int cli_reload(struct cli *cli);
int cli_mcp(struct cli *cli);
int cli_restrict(struct cli *cli);
int cli_resume(struct cli *cli);
int cli_rm(struct cli *cli);
int cli_rollback(struct cli *cli);
int cli_run(struct cli *cli);
int cli_secret(struct cli *cli);
int cli_snapshot(struct cli *cli);
int cli_snapshots(struct cli *cli);
int cli_stats(struct cli *cli);
int cli_suspend(struct cli *cli);
int cli_tenant(struct cli *cli);
int cli_update(struct cli *cli);
int cli_wait(struct cli *cli);
