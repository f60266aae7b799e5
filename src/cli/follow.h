/*
 * Connects our standard descriptors to a process until it ends, even if the daemon is restarted
 * meanwhile. Fill in the relay's `cli`, `sandbox`, `process` and switches, and the fields below it.
 */
#pragma once

#include "cli/flags.h"
#include "cli/relay.h"

#define FOLLOW_RECONNECT_MS 30000

/* clang-format off */
#define FOLLOW_RECONNECT_FLAG(follow) \
    {0, "reconnect", "DURATION", flag_wait_ms, &(follow)->reconnect_ms, \
     "how long to wait for a daemon that has gone (30s)"}
/* clang-format on */

struct follow {
    struct relay relay;
    bool interactive, service;
    bool ephemeral; /* the sandbox ends with us, so there is no coming back */
    uint32_t reconnect_ms;

    uint32_t nonce;
    const struct hutch_outcome *outcome;
};

/* Each of these returns our exit status. */
int follow_run(struct follow *follow, struct hutch_process_run_params params);
int follow_attach(struct follow *follow, uint64_t stdout_offset, uint64_t stderr_offset);

/* Says what the exit code leaves unsaid, and returns the status for a process that ended so. */
int follow_status(const char *program, enum hutch_ending ending, uint32_t exit_code,
                  uint64_t duration_us);
