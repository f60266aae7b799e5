/*
 * Faults on demand, for tests of what happens when an operation goes wrong at one exact step.
 *
 * The test and the daemon map one small file. The test sets a countdown, which every step of every
 * operation lowers as it ends. The step that brings it to 0 leaves its name, and then either fails,
 * or stalls until the test clears `action`; meanwhile the test may cancel it, race it or kill it.
 * If the test gives a name too, only the steps of that name count.
 */
#pragma once

#include "base/error.h"

#include <stdbool.h>

enum fault { FAULT_NONE, FAULT_FAIL, FAULT_STALL };

/* Without this, no fault ever strikes. */
int faults_open(const char *path, struct error *err);

/* Counts a step, unless it cannot fail and a failure is what is wanted. For any thread. */
enum fault faults_strike(const char *step, bool can_fail);

bool faults_are_stalling(void);
