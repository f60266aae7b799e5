/* `hutch doctor`: gathers what the checks need, runs them, and shows what they found. */
#include "base/clock.h"
#include "base/fs.h"
#include "base/paths.h"
#include "base/text.h"
#include "cli/checks.h"
#include "cli/flags.h"
#include "cli/json.h"
#include "cli/table.h"
#include "rpc/value.h"

#include <poll.h>

#define STATUS_UNHEALTHY 1
#define PATIENCE_S 10

static const char *const verdict_names[] = {"ok", "skipped", "warning", "failed"};

static void note_refusal(struct patient *patient, const struct hutch_error *error)
{
    if (error && !patient->refusal.message[0])
        error_format(&patient->refusal, error->code, 0, "%s", error->message);
}

static void on_info(void *arg, const struct hutch_error *error,
                    const struct hutch_daemon_info_result *info)
{
    struct patient *patient = arg;

    note_refusal(patient, error);
    if (info)
        patient->info = rpc_value_copy(&rpc_type_daemon_info_result, info);
}

static void on_capacity(void *arg, const struct hutch_error *error,
                        const struct hutch_capacity_result *capacity)
{
    struct patient *patient = arg;

    note_refusal(patient, error);
    if (capacity)
        patient->capacity = rpc_value_copy(&rpc_type_capacity_result, capacity);
}

/* Unlike other commands, this one does not wait for ever: the daemon may be what is wrong. */
static void ask_daemon(struct patient *patient, const char *socket)
{
    uint64_t deadline_us = clock_steady_us() + PATIENCE_S * 1000000ULL;
    struct hutch *hutch = hutch_new();

    if (hutch_connect(hutch, socket) < 0 ||
        !hutch_daemon_info_async(hutch, NULL, on_info, patient) ||
        !hutch_capacity_async(hutch, NULL, on_capacity, patient))
        note_refusal(patient, hutch_last_error(hutch));

    while (!patient->refusal.message[0] && !(patient->info && patient->capacity)) {
        int left_ms = (int)((int64_t)(deadline_us - clock_steady_us()) / 1000);

        if (left_ms <= 0) {
            error_format(&patient->refusal, HUTCH_ERR_TIMEOUT, 0, "no answer in %d seconds",
                         PATIENCE_S);
        } else {
            poll(&(struct pollfd){hutch_fd(hutch), hutch_events(hutch)}, 1, left_ms);
            hutch_dispatch(hutch);
        }
    }
    hutch_close(hutch);
}

/* A daemon that was given a state folder listens inside it, so such a socket gives that away. */
static const char *guess_state_dir(const char *socket, char guess[PATH_MAX])
{
    const char *slash = socket ? strrchr(socket, '/') : NULL;

    if (!slash || text_equal(socket, DEFAULT_SOCKET) || !text_equal(slash + 1, STATE_DIR_SOCKET))
        return DEFAULT_STATE_DIR;
    return fs_format_path(guess, "%.*s", (int)(slash - socket), socket);
}

static void add_rows(struct table *table, const char *name, const struct finding *finding)
{
    table_add_all(table, verdict_names[finding->verdict], name, finding->detail);
    if (finding->fix) {
        table_add_all(table, "", "");
        table_add(table, "fix: %s", finding->fix);
    }
}

static json_t *describe(const char *name, const struct finding *finding)
{
    return json_pack("{ss ss so so*}", "check", name, "status", verdict_names[finding->verdict],
                     "detail", json_from_text(finding->detail), "fix",
                     finding->fix ? json_from_text(finding->fix) : NULL);
}

static bool examine(const struct patient *patient, bool json)
{
    auto_table struct table table = {.columns = 3};
    json_auto_t *findings = json_array();
    bool healthy = true;

    for (const struct check *check = checks; check->name; check++) {
        struct finding finding = check->run(patient);

        healthy &= finding.verdict != VERDICT_FAILED;
        add_rows(&table, check->name, &finding);
        json_array_append_new(findings, describe(check->name, &finding));
        free(finding.detail);
        free(finding.fix);
    }
    if (json)
        json_print(json_pack("{sb sO}", "ok", healthy, "checks", findings));
    else
        table_print(&table);
    return healthy;
}

int cli_doctor(struct cli *cli)
{
    struct patient patient = {0};
    char inferred[PATH_MAX];
    bool json = false, healthy;
    const struct flag flags[] = {
        {0, "state-dir", "DIR", flag_text, &patient.state_dir, "the daemon's state folder"},
        JSON_FLAG(&json),
        {0},
    };

    flags_parse(cli, flags, (struct operands){0});
    if (!patient.state_dir) {
        patient.state_dir = guess_state_dir(cli->socket ?: getenv("HUTCH_SOCKET"), inferred);
        patient.state_dir_guessed = true;
    } else if (!cli->socket && !text_equal(patient.state_dir, DEFAULT_STATE_DIR)) {
        cli->socket = fs_format_path(inferred, "%s/" STATE_DIR_SOCKET, patient.state_dir);
    }

    ask_daemon(&patient, take_ptr(cli->socket));
    healthy = examine(&patient, json);
    rpc_value_free(patient.info);
    rpc_value_free(patient.capacity);
    return healthy ? 0 : STATUS_UNHEALTHY;
}
