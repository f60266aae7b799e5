/*
 * The routes about one sandbox. E2B's pause is our suspend, but its timeout does not run while a
 * sandbox sleeps. So one that its timeout would destroy has none from a pause to the next connect.
 */
#include "gateway/e2b/routes.h"

#include "base/clock.h"
#include "base/mem.h"
#include "gateway/e2b/describe.h"
#include "gateway/e2b/network.h"

struct visit {
    uint32_t timeout_s;
    bool with_memory;
    unsigned status;
};

static bool ends_at_timeout(const struct hutch_sandbox *sandbox)
{
    return sandbox->on_expiry != HUTCH_EXPIRY_SUSPEND && sandbox->on_expiry != HUTCH_EXPIRY_HOLD;
}

static void on_changed(void *arg, const struct hutch_error *error,
                       const struct hutch_sandbox *sandbox)
{
    if (!errand_has_failed(arg, error))
        errand_reply(arg, 204, NULL);
}

static void renew(struct errand *errand, hutch_sandbox_update_fn *done)
{
    const struct visit *visit = errand->state;
    struct hutch_sandbox_update_params params = {errand->sandbox, ttl_ms_of(visit->timeout_s)};

    errand_await(errand, hutch_sandbox_update_async(errand->hutch, &params, done, errand));
}

/* get */

static void on_policy(void *arg, const struct hutch_error *error, const struct hutch_policy *policy)
{
    struct errand *errand = arg;

    if (errand_has_failed(errand, error))
        return;
    json_object_update_new(json_object_get(errand->body, "network"), network_describe(policy));
    errand_reply(errand, 200, take_ptr(errand->body));
}

static void on_got(void *arg, const struct hutch_error *error, const struct hutch_sandbox *sandbox)
{
    struct errand *errand = arg;
    struct hutch_sandbox_ref ref = {errand->sandbox};

    if (has_gone(errand, error, sandbox))
        return;
    json_decref(errand->body);
    errand->body = describe_with_tokens(errand, sandbox);
    json_object_update_new(errand->body,
                           json_pack("{s:{s:s, s:b}, s:{s:b}}", "lifecycle", "onTimeout",
                                     ends_at_timeout(sandbox) ? "kill" : "pause", "autoResume",
                                     sandbox->on_expiry == HUTCH_EXPIRY_SUSPEND, "network",
                                     "allowPublicTraffic", has_public_ports(sandbox)));
    errand_await(errand, hutch_policy_get_async(errand->hutch, &ref, on_policy, errand));
}

void api_get(struct errand *errand)
{
    look_up_sandbox(errand, on_got);
}

/* kill */

static void on_killed(void *arg, const struct hutch_error *error, const struct hutch_empty *empty)
{
    on_changed(arg, error, NULL);
}

void api_kill(struct errand *errand)
{
    struct hutch_sandbox_ref ref = {errand->sandbox};

    errand_await(errand, hutch_sandbox_destroy_async(errand->hutch, &ref, on_killed, errand));
}

/* connect */

static void on_connected(void *arg, const struct hutch_error *error,
                         const struct hutch_sandbox *sandbox)
{
    struct errand *errand = arg;
    const struct visit *visit = errand->state;

    if (!has_gone(errand, error, sandbox))
        errand_reply(errand, visit->status, describe_with_tokens(errand, sandbox));
}

static void on_resumed(void *arg, const struct hutch_error *error,
                       const struct hutch_sandbox *sandbox)
{
    if (!errand_has_failed(arg, error))
        renew(arg, on_connected);
}

/* Connecting to one that is running never shortens its life. */
static void connect_to(void *arg, const struct hutch_error *error,
                       const struct hutch_sandbox *sandbox)
{
    struct errand *errand = arg;
    struct visit *visit = errand->state;
    struct hutch_sandbox_resume_params resume = {errand->sandbox, .cold = !visit->with_memory};

    if (has_gone(errand, error, sandbox))
        return;
    visit->status = is_paused(sandbox) ? 201 : 200;
    if (is_paused(sandbox))
        errand_await(errand,
                     hutch_sandbox_resume_async(errand->hutch, &resume, on_resumed, errand));
    else if (sandbox->expires_ms
                 ? sandbox->expires_ms < clock_unix_ms() + ttl_ms_of(visit->timeout_s)
                 : label_of(sandbox, LABEL_TEMPLATE) != NULL)
        renew(errand, on_connected);
    else
        on_connected(errand, NULL, sandbox);
}

void api_connect(struct errand *errand)
{
    struct visit *visit = errand_new_state(errand, struct visit);

    *visit = (struct visit){DEFAULT_TIMEOUT_S, .with_memory = true};
    if (fields_read(errand, errand->body, {"timeout", FIELD_COUNT, &visit->timeout_s},
                    {"memory", FIELD_SWITCH, &visit->with_memory}))
        look_up_sandbox(errand, connect_to);
}

/* pause */

static void on_stilled(void *arg, const struct hutch_error *error,
                       const struct hutch_sandbox *sandbox)
{
    struct errand *errand = arg;
    const struct visit *visit = errand->state;

    if (errand_has_failed(errand, error))
        return;
    if (visit->status == 409)
        errand_refuse(errand, FAULT_CONFLICT, "the sandbox is paused already");
    else
        errand_reply(errand, 204, NULL);
}

static void on_suspended(void *arg, const struct hutch_error *error,
                         const struct hutch_sandbox *sandbox)
{
    struct errand *errand = arg;
    struct hutch_sandbox_update_params params = {errand->sandbox, .no_ttl = true};

    if (error || !ends_at_timeout(sandbox))
        on_stilled(errand, error, sandbox);
    else if (!errand_has_failed(errand, NULL))
        errand_await(errand,
                     hutch_sandbox_update_async(errand->hutch, &params, on_stilled, errand));
}

/* One that is paused takes the same steps, in case an earlier try was cut off between them. */
static void pause_it(void *arg, const struct hutch_error *error,
                     const struct hutch_sandbox *sandbox)
{
    struct errand *errand = arg;
    struct visit *visit = errand_new_state(errand, struct visit);
    struct hutch_sleep params = {errand->sandbox};

    if (has_gone(errand, error, sandbox))
        return;
    visit->status = is_paused(sandbox) ? 409 : 204;
    params.hold = sandbox->on_expiry != HUTCH_EXPIRY_SUSPEND;
    errand_await(errand, hutch_sandbox_suspend_async(errand->hutch, &params, on_suspended, errand));
}

void api_pause(struct errand *errand)
{
    if (fields_read(errand, errand->body, {"memory", FIELD_ONLY_TRUE},
                    {"requireHealthyGuest", FIELD_ONLY_EMPTY}))
        look_up_sandbox(errand, pause_it);
}

/* timeout */

static void renew_if_running(void *arg, const struct hutch_error *error,
                             const struct hutch_sandbox *sandbox)
{
    if (has_gone(arg, error, sandbox))
        return;
    if (is_paused(sandbox))
        errand_fail_as_gone(arg, "it is paused");
    else
        renew(arg, on_changed);
}

void api_set_timeout(struct errand *errand)
{
    struct visit *visit = errand_new_state(errand, struct visit);

    if (fields_read(errand, errand->body, {"timeout", FIELD_COUNT, &visit->timeout_s, true}))
        look_up_sandbox(errand, renew_if_running);
}

/* network */

static void on_ruled(void *arg, const struct hutch_error *error, const struct hutch_policy *policy)
{
    on_changed(arg, error, NULL);
}

static void set_rules(struct errand *errand)
{
    const struct network *network = errand->state;
    struct hutch_policy_set_params params = {errand->sandbox, network->allow, network->deny};

    errand_await(errand, hutch_policy_set_async(errand->hutch, &params, on_ruled, errand));
}

void api_set_network(struct errand *errand)
{
    struct network *network = errand_new_state(errand, struct network);

    network->has_internet = true;
    if (fields_read(errand, errand->body, NETWORK_FIELDS(network),
                    {"allow_internet_access", FIELD_SWITCH, &network->has_internet}))
        network_translate(errand, set_rules);
}

/* envd's health is its sandbox's. One that any request would wake counts as running. */

static void on_examined(void *arg, const struct hutch_error *error,
                        const struct hutch_sandbox *sandbox)
{
    if (has_gone(arg, error, sandbox))
        return;
    if (sandbox->held)
        errand_fail_as_gone(arg, "it is paused");
    else
        errand_reply(arg, 204, NULL);
}

void envd_health(struct errand *errand)
{
    look_up_sandbox(errand, on_examined);
}
