/*
 * What may cross, and in what form. Every head passes through one of these on its way. When one
 * returns false, it has refused or failed the exchange.
 */
#pragma once

#include "gate/http/exchange.h"

/* Settles where the request goes, and leaves its head as it is to be sent. */
bool vet_request(struct exchange *exchange);
bool vet_request_trailers(struct exchange *exchange, struct head *trailers);

/* For an interim head, the final one, and trailers, whose status is 0. */
bool vet_response(struct exchange *exchange, struct head *head);

/* Ends the exchange unless the present rules allow it too. */
void vet_again(struct exchange *exchange);

/* Whether the rules leave any use for a connection to `name`, or with NULL to the flow's address.
 */
bool vet_server(const struct session *session, const char *name);
