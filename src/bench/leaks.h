/*
 * What is left after a run. Its own sandboxes and snapshots can always be told from those of
 * others. The daemon's counts cannot, so they are judged only if nobody else was using it.
 */
#pragma once

#include "bench/session.h"

/* How things stand before the cases. It may be NULL. */
json_t *leaks_census(struct session *session);

/* The report's rows, once what is on its way out has had time to go. NULL without a daemon. */
json_t *leaks_check(struct session *session, json_t *before);

bool leaks_found(const json_t *rows);
