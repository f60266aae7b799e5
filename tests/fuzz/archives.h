/* The three kinds of archive. fuzz_archives.c says what their inputs look like. */
#pragma once

#include "fuzz.h"

fuzz_fn archive_of_snapshot, archive_of_layers, archive_of_folder;

/* Appends the entries up to a part that is just '/', and tar's closing mark. */
void tar_compose(struct buf *out, struct input *input);
