/* The parts of `hutch image`. */
#pragma once

#include "cli/cli.h"

int cli_image_import(struct cli *cli);
int cli_image_pull(struct cli *cli);

/* Prints an image's id, or all about it as JSON. */
void cli_image_report(const struct hutch_image *image, bool json);

/* Finds an image's ENTRYPOINT and CMD, as one list in a config. Returns 0, or a status. */
int cli_image_command(struct cli *cli, const char *name, const struct hutch_image_config **command);
