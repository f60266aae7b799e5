/* Requests from a sandbox to the user's URL, whose host and port are all that it may reach. */
#include "base/mem.h"
#include "base/text.h"
#include "bench/cases.h"
#include "bench/steps.h"
#include "policy/locator.h"

/* curl's times each run from its start, in seconds. One that does not apply is 0. */
#define WRITE_OUT                                                                                  \
    "%{size_download} %{time_namelookup} %{time_connect} %{time_appconnect} "                      \
    "%{time_starttransfer} %{time_total}"
#define FIGURE_MAX 1e15

static const char *const phases[] = {"lookup", "connect", "handshake", "first byte", "body"};

int egress_check_url(const char *url, struct error *err)
{
    auto_with(locator_fini) struct locator locator = {0};

    if (locator_parse(&locator, url, err) < 0)
        return error_wrap(err, "--url");
    if ((locator.scheme != SCHEME_HTTP && locator.scheme != SCHEME_HTTPS) ||
        strpbrk(locator.host, "*/"))
        return error_set(err, HUTCH_ERR_INVALID_ARGUMENT,
                         "--url must be http:// or https://, with one host");
    return 0;
}

/* The guest wrote it, so it may be anything. */
static bool take_figure(char **text, double *figure)
{
    char *start = *text;

    *figure = strtod(start, text);
    return *text != start && *figure >= 0 && *figure < FIGURE_MAX;
}

static bool take_phases(struct round *round, char *text)
{
    double bytes, until_s, from_s = 0;

    if (!take_figure(&text, &bytes))
        return false;
    for (size_t i = 0; i < ARRAY_SIZE(phases); i++) {
        if (!take_figure(&text, &until_s) || until_s * 1e3 > COMMAND_TIMEOUT_MS)
            return false;
        if (until_s > 0 && until_s >= from_s) {
            round_lap(round, phases[i], (uint64_t)((until_s - from_s) * 1e9));
            from_s = until_s;
        }
    }
    round->measure->received_bytes += (uint64_t)bytes;
    return true;
}

static void on_fetched(void *arg, const struct hutch_error *error,
                       const struct hutch_outcome *outcome)
{
    auto_buf struct buf text = {0};

    if (outcome && step_check_outcome(arg, outcome)) {
        buf_append(&text, outcome->stdout_data.data, outcome->stdout_data.size);
        if (!take_phases(arg, buf_text(&text)))
            round_fail(arg, "command_failed", "curl did not print its times");
    }
    round_answer(arg, error);
}

static void step_fetch(struct round *round)
{
    struct session *session = round->measure->session;
    const char *argv[] = {"curl",      "-q",    "-fgsS",           "-w", (WRITE_OUT), "-o",
                          "/dev/null", "--url", session->plan->url};
    struct hutch_process_run_params params = {
        round->measure->subject, {argv, ARRAY_SIZE(argv)}, .timeout_ms = COMMAND_TIMEOUT_MS};

    round_await(round, hutch_process_run_async(session->hutch, &params, on_fetched, round));
}

const struct bench_step egress_script[] = {{"curl", step_fetch, .timed = true}, {0}};

static void fetch(struct measure *measure, const struct bench_case *self)
{
    const char *url = measure->session->plan->url;
    auto_free char *without_query = mem_check(strndup(url, strcspn(url, "?#")));
    struct load load = case_steady_load(measure, self);
    uint64_t began_ns = now_ns();

    /* The first starts the gate, and reads curl from the image. */
    if (!load_run(measure, &(struct load){self->script, 1, 1, .rehearsal = true}))
        return;
    json_object_update_new(measure->figures,
                           json_pack("{so sf}", "url", report_text(without_query),
                                     "first_request_us", (double)(now_ns() - began_ns) / 1e3));
    measure->received_bytes = 0;
    load_run(measure, &load);
    json_object_set_new(
        measure->figures, "received_bytes_per_s",
        json_real((double)measure->received_bytes * 1e9 / (double)MAX(measure->busy_ns, 1)));
}

static void run(struct measure *measure, const struct bench_case *self, bool inspected)
{
    auto_with(locator_fini) struct locator url = {0};
    auto_free char *rule = NULL;
    bool ready;

    locator_parse(&url, measure->session->plan->url, &(struct error){0});
    if (inspected && url.numeric) {
        measure->skipped = "only requests to a name are inspected";
        return;
    }
    rule = mem_printf("%s%s:%u", scheme_text(inspected ? url.scheme : SCHEME_TCP), url.host,
                      url.port ?: scheme_port(url.scheme));
    measure->create.allow = (struct hutch_strings){(const char *[]){rule}, 1};
    ready = case_prepare_subject(measure);
    measure->create.allow = (struct hutch_strings){0};
    if (ready)
        fetch(measure, self);
}

void egress_run_inspected(struct measure *measure, const struct bench_case *self)
{
    run(measure, self, true);
}

void egress_run_opaque(struct measure *measure, const struct bench_case *self)
{
    run(measure, self, false);
}
