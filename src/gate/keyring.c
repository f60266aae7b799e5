#include "gate/keyring.h"

#include "base/bucket.h"
#include "base/clock.h"
#include "base/mem.h"
#include "gate/gate.h"
#include "rpc/value.h"
#include "secret/binding.h"

#define QUOTE_MAX 256
#define SUMMARY_S 1.0

static const struct rate report_rate = {.per_s = 20, .burst = 200};

struct keyring keyring;

static ev_timer summary;

static void tell_counts(void)
{
    bool all_told = true;

    each_key (key) {
        struct inner_egress_used_params use = {key->secret->name, key->untold};

        if (use.count > 0 && gate_tell(&rpc_method_egress_used, &use))
            key->untold = 0;
        all_told &= key->untold == 0;
    }
    if (all_told && ev_is_active(&summary))
        ev_timer_stop(gate.loop, &summary);
}

static void on_summary(struct ev_loop *loop, ev_timer *timer, int events)
{
    tell_counts();
}

void key_report_use(struct key *key, const struct policy_request *request)
{
    static struct bucket bucket;
    auto_free char *line =
        mem_printf("%.32s %.*s", request->method,
                   (int)MIN(strcspn(request->target, "?"), QUOTE_MAX), request->target);
    struct inner_egress_used_params use = {key->secret->name, 1, request->name, request->port,
                                           line};

    if (bucket_take(&bucket, report_rate, ev_now(gate.loop)) &&
        gate_tell(&rpc_method_egress_used, &use))
        return;
    key->untold++;
    if (!ev_is_active(&summary)) {
        ev_timer_init(&summary, on_summary, SUMMARY_S, SUMMARY_S);
        ev_timer_start(gate.loop, &summary);
    }
}

static int add_key(const struct inner_gate_secret *secret, struct error *err)
{
    struct inner_gate_secret described = *secret;
    struct key key = {.value.wipes = true};

    if (secret->binding && !(key.rules = binding_rules(secret->binding, err)))
        return -1;
    described.value = (struct hutch_bytes){0};
    key.secret = rpc_value_copy(&rpc_type_gate_secret, &described);
    buf_reserve(&key.value, secret->value.size + 1);
    buf_append(&key.value, secret->value.data, secret->value.size);
    buf_text(&key.value);
    keyring.keys[keyring.count++] = key;
    return 0;
}

int keyring_set(const struct inner_gate_secret *const *secrets, size_t count, struct error *err)
{
    /* Once the daemon has had the reply, it does not listen to news of a secret that has gone. */
    tell_counts();
    each_key (key) {
        rpc_value_free(key->secret);
        policy_free(key->rules);
        buf_fini(&key->value);
    }
    keyring.count = 0;
    for (size_t i = 0; i < count; i++) {
        if (add_key(secrets[i], err) < 0)
            return -1;
    }
    return 0;
}

void keyring_mark(struct policy *policy)
{
    each_key (key) {
        for (size_t i = 0; key->rules && i < key->rules->count; i++)
            policy_bind(policy, key->rules->rules[i].text);
    }
}

const char *key_fault(const struct key *key)
{
    uint64_t expires_ms = key->secret->expires_ms;

    if (key->value.size == 0)
        return "is missing";
    return expires_ms && expires_ms <= clock_unix_ms() ? "has expired" : NULL;
}
