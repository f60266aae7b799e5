/* A sandbox in E2B's terms. What hutch has no field for is kept in its labels. */
#pragma once

#include "gateway/errand.h"

#define LABEL_PREFIX "e2b."
#define LABEL_TEMPLATE LABEL_PREFIX "template"
#define LABEL_PORTS LABEL_PREFIX "ports" /* "public", or else they take the traffic token */

#define DEFAULT_TIMEOUT_S 300

/* NULL if it has none of that key. */
const char *label_of(const struct hutch_sandbox *sandbox, const char *key);

bool has_public_ports(const struct hutch_sandbox *sandbox);
const char *template_of(const struct hutch_sandbox *sandbox);

/* "running" or "paused"; or NULL if, to E2B, there is no such sandbox. */
const char *state_of(const struct hutch_sandbox *sandbox);

bool is_paused(const struct hutch_sandbox *sandbox);

/* errand_has_failed(), and the same for a sandbox that has no state. */
bool has_gone(struct errand *errand, const struct hutch_error *error,
              const struct hutch_sandbox *sandbox);

/* Asks for the errand's sandbox. */
void look_up_sandbox(struct errand *errand, hutch_sandbox_get_fn *done);

/* The protocol takes zero for no limit. */
static inline uint64_t ttl_ms_of(uint32_t timeout_s)
{
    return timeout_s * 1000ULL ?: 1;
}

void public_id_of(const struct errand *errand, const char *sandbox, char id[PUBLIC_ID_SIZE]);

json_t *describe_sandbox(const struct errand *errand, const struct hutch_sandbox *sandbox);

/* The same, with what it takes to get into it. */
json_t *describe_with_tokens(struct errand *errand, const struct hutch_sandbox *sandbox);
