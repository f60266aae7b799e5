/* A sandbox's rules, and the egress that holds its machine to them. */
#pragma once

#include "egress/egress.h"

struct host;
struct sandbox;

/* As policy_parse(), with the warnings that depend on this host's settings. */
struct policy *network_parse_policy(const struct host *host, struct hutch_strings allow,
                                    struct hutch_strings deny, struct error *err);

/* The rules that a row has. If they can no longer be read, it gets none. */
struct policy *network_load_policy(const struct host *host, const struct stored_sandbox_row *row);

/* The sandbox has a machine. Stopping is harmless at any time, and must come before that goes. */
int network_start(struct sandbox *sandbox, struct error *err);
void network_stop(struct sandbox *sandbox);

/* Fills in a copy of the sandbox's row. It points into `scratch`, which starts out empty. */
void network_record(const struct sandbox *sandbox, struct stored_sandbox_row *row,
                    struct buf *scratch);

/* Puts its rules in the event stream. */
void network_announce(const struct sandbox *sandbox, const char *caller);

/* Takes the rules of a running sandbox, even if it fails to put them in force, and stores them. */
int network_set_policy(struct sandbox *sandbox, struct policy *policy, const char *caller,
                       struct error *err);
