/*
 * Stands in for the daemon, behind a front end. It says only what the script tells it to, and so
 * passes on whatever a hostile guest might. A script's parts for it are:
 *
 *     'r' RESULT          MessagePack, in answer to the oldest call
 *     'e' CODE            an error, for the same
 *     's' NUMBER BYTES    on that call's stream of this number, counted in its parameters
 *     'z' NUMBER          the end of that stream
 *     'k' NUMBER          credit for it
 *     'n'                 the oldest call becomes the newest
 *     'x'                 hangs up
 */
#pragma once

#include "fuzz.h"

/* Listens, and returns the path. */
const char *puppet_open(void);
void puppet_close(void);

/* Takes in the calls that have come, and admits connections. Returns whether anything had. */
bool puppet_listen(void);

/* Does nothing for a letter that is not its own. */
void puppet_act(uint8_t letter, struct input part);

/* Whether a call before `connection.assume` is a finding. */
extern bool puppet_needs_tenant;

/* Sees each call. May be NULL. */
extern void (*puppet_spy)(const char *method, const char *sandbox);
