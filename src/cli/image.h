/* The parts of `hutch image`. */
#pragma once

#include "builder/arena.h"
#include "cli/flags.h"

struct start_flags {
    const char *command, *ready;
    uint32_t timeout_ms;
};

/* clang-format off */
#define START_FLAGS(start) \
    {0, "start", "COMMAND", flag_text, &(start)->command, "every sandbox begins with this run"}, \
    {0, "ready", "COMMAND", flag_text, &(start)->ready, "it has started once this succeeds"}, \
    {0, "start-timeout", "DURATION", flag_wait_ms, &(start)->timeout_ms, "how long it may take"}
/* clang-format on */

/* Returns what the flags say, or NULL if none was given. After a mistake, it exits. */
const struct hutch_image_start *cli_image_start(const struct cli *cli, struct arena *arena,
                                                const struct start_flags *flags);

int cli_image_build(struct cli *cli);
int cli_image_cache(struct cli *cli);
int cli_image_import(struct cli *cli);
int cli_image_pull(struct cli *cli);

/* Prints an image's id, or all about it as JSON. */
void cli_image_report(const struct hutch_image *image, bool json);

/* Finds an image's ENTRYPOINT and CMD, as one list in a config. Returns 0, or a status. */
int cli_image_command(struct cli *cli, const char *name, const struct hutch_image_config **command);
