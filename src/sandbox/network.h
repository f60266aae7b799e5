/* A sandbox's rules, and the egress that holds its machine to them. */
#pragma once

#include "egress/egress.h"

struct host;
struct sandbox;

/* As policy_parse(), under the tenant's ceiling, and with the warnings that depend on this host. */
struct policy *network_parse_policy(const struct host *host, const char *tenant,
                                    struct hutch_strings allow, struct hutch_strings deny,
                                    struct error *err);

/* The rules that a row has. If they can no longer be read, it gets none. */
struct policy *network_load_policy(const struct host *host, const struct stored_sandbox_row *row);

/*
 * The sandbox has a machine, whose guest may have a `heritage`. Stopping is harmless at any time,
 * and must come before the machine goes.
 */
int network_start(struct sandbox *sandbox, const struct stored_heritage *heritage,
                  struct error *err);
void network_stop(struct sandbox *sandbox);

/* Fills in the pins. They point into `scratch`, which starts out empty. */
void network_list_pins(const struct sandbox *sandbox, struct stored_heritage *heritage,
                       struct buf *scratch);

/* Puts its rules in the event stream. */
void network_announce(const struct sandbox *sandbox, const char *caller);

/* Takes the rules, even if it fails to put them in force, and stores them. */
int network_set_policy(struct sandbox *sandbox, struct policy *policy, const char *caller,
                       struct error *err);

/* After a change to the tenancy: takes from every sandbox the rules that are now over its ceiling.
 */
void network_review_ceilings(struct host *host);
