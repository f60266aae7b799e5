/* From the parameters of a create to the row of a new sandbox. */
#pragma once

#include "sandbox/host.h"

/* The same for two requests that ask for the same sandbox, whatever the order of their maps. */
void request_digest(const struct hutch_sandbox_create_params *params, char digest[DIGEST_SIZE]);

/* Roughly how many bytes the daemon holds for a create until it ends. */
size_t request_weight(const struct hutch_sandbox_create_params *params);

/* Puts its environment over an image's or a snapshot's. Returns a value like the next. */
struct stored_defaults *request_defaults(const struct hutch_sandbox_create_params *params,
                                         const struct stored_defaults *beneath, struct error *err);

/* Returns a value for rpc_value_free(), or NULL if the request cannot be taken. */
struct stored_sandbox_row *request_row(const struct host *host, struct actor actor,
                                       const struct hutch_sandbox_create_params *params,
                                       struct error *err);
