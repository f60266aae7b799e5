/* JSON output. It is all ASCII, with control characters escaped, so it is safe on a terminal. */
#pragma once

#include "rpc/schema.h"

#include <jansson.h>

/*
 * Any struct of the schema, with the protocol's own keys and without absent fields. Bytes become
 * text, with '?' for each that is not UTF-8.
 */
json_t *json_from_schema(const struct rpc_type *type, const void *value);

json_t *json_from_text(const char *text);

/* Prints a document on standard output, and frees it. */
void json_print(json_t *document);
