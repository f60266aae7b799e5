/* The routes that make sandboxes. */
#include "gateway/e2b/routes.h"

#include "base/mem.h"
#include "base/text.h"
#include "gateway/e2b/describe.h"
#include "gateway/e2b/network.h"

#define BASE_TEMPLATE "base"

struct creation {
    struct network network;
    const char *template;
    struct hutch_sandbox_create_params params;
};

static void on_created(void *arg, const struct hutch_error *error,
                       const struct hutch_sandbox *sandbox)
{
    if (!has_gone(arg, error, sandbox))
        errand_reply(arg, 201, describe_with_tokens(arg, sandbox));
}

static void create(struct errand *errand)
{
    struct creation *creation = errand->state;

    creation->params.allow = creation->network.allow;
    creation->params.deny = creation->network.deny;
    errand_await(errand,
                 hutch_sandbox_create_async(errand->hutch, &creation->params, on_created, errand));
}

/* A template is a snapshot, or else an image. If no image is called `base`, that is the default. */

static void on_image(void *arg, const struct hutch_error *error, const struct hutch_image *image)
{
    struct errand *errand = arg;
    struct creation *creation = errand->state;

    if (errand_has_failed(errand, unless(error, HUTCH_ERR_IMAGE_NOT_FOUND)))
        return;
    creation->params.image = image ? creation->template : NULL;
    if (image || text_equal(creation->template, BASE_TEMPLATE))
        network_translate(errand, create);
    else
        errand_refuse(errand, FAULT_NOT_FOUND, "there is no image or snapshot '%.255s'",
                      creation->template);
}

static void on_snapshot(void *arg, const struct hutch_error *error,
                        const struct hutch_snapshot *snapshot)
{
    struct errand *errand = arg;
    struct creation *creation = errand->state;
    struct hutch_image_get_params image = {creation->template};

    if (errand_has_failed(errand, unless(unless(error, HUTCH_ERR_SNAPSHOT_NOT_FOUND),
                                         HUTCH_ERR_INVALID_ARGUMENT)))
        return;
    creation->params.snapshot = snapshot ? creation->template : NULL;
    if (snapshot)
        network_translate(errand, create);
    else
        errand_await(errand, hutch_image_get_async(errand->hutch, &image, on_image, errand));
}

static bool label(struct errand *errand, struct hutch_pairs metadata, bool is_public)
{
    struct creation *creation = errand->state;
    struct hutch_pair *labels =
        errand_keep(errand, mem_resize(NULL, metadata.count + 2, sizeof *labels));

    labels[0] = (struct hutch_pair){LABEL_TEMPLATE, creation->template};
    labels[1] = (struct hutch_pair){LABEL_PORTS, is_public ? "public" : "token"};
    for (size_t i = 0; i < metadata.count; i++) {
        if (text_starts(metadata.items[i].key, LABEL_PREFIX))
            return errand_refuse(errand, FAULT_INVALID,
                                 "no key of 'metadata' may start with '" LABEL_PREFIX "'");
        labels[i + 2] = metadata.items[i];
    }
    creation->params.labels = (struct hutch_pairs){labels, metadata.count + 2};
    return true;
}

static bool read_creation(struct errand *errand, struct creation *creation)
{
    struct hutch_sandbox_create_params *params = &creation->params;
    bool pauses = false, resumes = false, is_public = true, is_secure;
    json_t *network = NULL, *resuming = NULL;
    uint32_t timeout_s = DEFAULT_TIMEOUT_S;
    struct hutch_pairs metadata = {0};

    if (!fields_read(errand, errand->body, {"templateID", FIELD_TEXT, &creation->template},
                     {"timeout", FIELD_COUNT, &timeout_s}, {"cpuCount", FIELD_COUNT, &params->cpus},
                     {"memoryMB", FIELD_COUNT, &params->memory_mib},
                     {"metadata", FIELD_PAIRS, &metadata}, {"envVars", FIELD_PAIRS, &params->env},
                     {"secure", FIELD_SWITCH, &is_secure}, /* every sandbox is */
                     {"allow_internet_access", FIELD_SWITCH, &creation->network.has_internet},
                     {"network", FIELD_OBJECT, &network}, {"autoPause", FIELD_SWITCH, &pauses},
                     {"autoResume", FIELD_OBJECT, &resuming}, {"autoPauseMemory", FIELD_ONLY_TRUE},
                     {"mcp", FIELD_ONLY_EMPTY}, {"iam", FIELD_ONLY_EMPTY},
                     {"volumeMounts", FIELD_ONLY_EMPTY}) ||
        !fields_read(errand, resuming, {"enabled", FIELD_SWITCH, &resumes}) ||
        !fields_read(errand, network, NETWORK_FIELDS(&creation->network),
                     {"allowPublicTraffic", FIELD_SWITCH, &is_public},
                     {"exposeLocalhostPorts", FIELD_ONLY_TRUE}, {"httpsPorts", FIELD_ONLY_EMPTY}))
        return false;
    if (resumes && !pauses)
        return errand_refuse(errand, FAULT_INVALID, "'autoResume' needs 'autoPause'");
    params->ttl_ms = ttl_ms_of(timeout_s);
    params->on_expiry = resumes  ? HUTCH_EXPIRY_SUSPEND
                        : pauses ? HUTCH_EXPIRY_HOLD
                                 : HUTCH_EXPIRY_DESTROY;
    params->idempotency_key =
        errand_keep(errand, mem_strdup(errand_header(errand, "Idempotency-Key")));
    return label(errand, metadata, is_public);
}

void api_create(struct errand *errand)
{
    struct creation *creation = errand_new_state(errand, struct creation);

    creation->template = BASE_TEMPLATE;
    creation->network.has_internet = true;
    if (read_creation(errand, creation))
        errand_await(errand, hutch_snapshot_get_async(
                                 errand->hutch, &(struct hutch_snapshot_ref){creation->template},
                                 on_snapshot, errand));
}

static void on_forked(void *arg, const struct hutch_error *error,
                      const struct hutch_sandbox_fork_result *result)
{
    json_t *list;

    if (errand_has_failed(arg, error))
        return;
    list = json_array();
    for (size_t i = 0; i < result->sandboxes.count; i++)
        json_array_append_new(
            list,
            json_pack("{s:o}", "sandbox", describe_with_tokens(arg, result->sandboxes.items[i])));
    errand_reply(arg, 201, list);
}

void api_fork(struct errand *errand)
{
    struct hutch_sandbox_fork_params params = {errand->sandbox, .count = 1};
    uint32_t timeout_s = DEFAULT_TIMEOUT_S;

    if (!fields_read(errand, errand->body, {"count", FIELD_COUNT, &params.count},
                     {"timeout", FIELD_COUNT, &timeout_s}))
        return;
    params.ttl_ms = ttl_ms_of(timeout_s);
    if (params.count == 0)
        errand_refuse(errand, FAULT_INVALID, "'count' must be at least 1");
    else
        errand_await(errand, hutch_sandbox_fork_async(errand->hutch, &params, on_forked, errand));
}
