#include "gateway/e2b/describe.h"

#include "base/text.h"

#include <stdio.h>

/* The last before files had metadata. The SDKs refuse by themselves what came later. */
#define ENVD_VERSION "0.5.7"

const char *label_of(const struct hutch_sandbox *sandbox, const char *key)
{
    for (size_t i = 0; i < sandbox->labels.count; i++) {
        if (text_equal(sandbox->labels.items[i].key, key))
            return sandbox->labels.items[i].value;
    }
    return NULL;
}

bool has_public_ports(const struct hutch_sandbox *sandbox)
{
    return text_equal(label_of(sandbox, LABEL_PORTS), "public");
}

const char *template_of(const struct hutch_sandbox *sandbox)
{
    return label_of(sandbox, LABEL_TEMPLATE) ?: sandbox->image;
}

bool is_paused(const struct hutch_sandbox *sandbox)
{
    return sandbox->state == HUTCH_STATE_PAUSED || sandbox->state == HUTCH_STATE_SUSPENDED;
}

const char *state_of(const struct hutch_sandbox *sandbox)
{
    return is_paused(sandbox) ? "paused" : sandbox->state == HUTCH_STATE_RUNNING ? "running" : NULL;
}

bool has_gone(struct errand *errand, const struct hutch_error *error,
              const struct hutch_sandbox *sandbox)
{
    if (errand_has_failed(errand, error))
        return true;
    if (!state_of(sandbox))
        errand_fail_as_gone(errand, sandbox->failure ? sandbox->failure->message : "");
    return !state_of(sandbox);
}

void look_up_sandbox(struct errand *errand, hutch_sandbox_get_fn *done)
{
    struct hutch_sandbox_ref ref = {errand->sandbox};

    errand_await(errand, hutch_sandbox_get_async(errand->hutch, &ref, done, errand));
}

void public_id_of(const struct errand *errand, const char *sandbox, char id[PUBLIC_ID_SIZE])
{
    snprintf(id, PUBLIC_ID_SIZE, "%s%s", sandbox, errand->account->tag);
}

static json_t *metadata_of(const struct hutch_sandbox *sandbox)
{
    json_t *metadata = json_object();

    for (size_t i = 0; i < sandbox->labels.count; i++) {
        const struct hutch_pair *label = &sandbox->labels.items[i];

        if (!text_starts(label->key, LABEL_PREFIX))
            json_object_set_new(metadata, label->key, json_text(label->value));
    }
    return metadata;
}

json_t *describe_sandbox(const struct errand *errand, const struct hutch_sandbox *sandbox)
{
    const char *template = template_of(sandbox);
    char id[PUBLIC_ID_SIZE];

    public_id_of(errand, sandbox->id, id);
    /* clang-format off */
    return json_pack("{s:s, s:s, s:s, s:s, s:s, s:s?, s:o, s:o, s:o, s:I, s:I, s:I, s:n, s:n}",
        "sandboxID", id,
        "templateID", template,
        "alias", template,
        "clientID", "hutch",
        "envdVersion", ENVD_VERSION,
        "state", state_of(sandbox),
        "metadata", metadata_of(sandbox),
        "startedAt", json_time(sandbox->created_ms),
        "endAt", json_time(sandbox->expires_ms ?: UINT64_MAX),
        "cpuCount", (json_int_t)sandbox->cpus,
        "memoryMB", (json_int_t)sandbox->memory_mib,
        "diskSizeMB", (json_int_t)sandbox->disk_mib,
        "pausedRetentionSeconds",
        "expiresAt");
    /* clang-format on */
}

json_t *describe_with_tokens(struct errand *errand, const struct hutch_sandbox *sandbox)
{
    struct tokens *tokens = &errand->gateway->tokens;
    json_t *description = describe_sandbox(errand, sandbox);
    char id[PUBLIC_ID_SIZE], token[TOKEN_SIZE];

    public_id_of(errand, sandbox->id, id);
    tokens_remember(tokens, id);
    json_object_set_new(description, "domain", json_text(errand->gateway->domain));
    token_make(tokens, TOKEN_ACCESS, id, token);
    json_object_set_new(description, "envdAccessToken", json_string(token));
    if (!has_public_ports(sandbox)) {
        token_make(tokens, TOKEN_TRAFFIC, id, token);
        json_object_set_new(description, "trafficAccessToken", json_string(token));
    }
    return description;
}
