/* A sandbox's row in the database. */
#pragma once

#include "sandbox/sandbox.h"

/* Queues it. One that is being created or destroyed is left to its steps. */
void sandbox_save(struct sandbox *sandbox);

/* Steps. The second waits for whatever has been queued; the first saves the row, and then waits. */
void sandbox_record(struct op *op);
void sandbox_await_store(struct op *op);

/* Makes a sandbox of a row, which it takes. Nothing is started, and it has no machine yet. */
struct sandbox *sandbox_load(struct host *host, struct stored_sandbox_row *row);

/* What its guest has been told, for rpc_value_free(). */
struct stored_heritage *sandbox_heritage(const struct sandbox *sandbox);
