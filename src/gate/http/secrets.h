/*
 * Secrets in an exchange: into the request, and out of the response.
 *
 * They go in only when a server is there to take the request, and anew for each attempt, so one
 * that has waited carries what is granted by then. When one of these returns false, it has refused
 * or failed the exchange.
 */
#pragma once

#include "gate/http/exchange.h"

/* Refuses a request that needs a secret which cannot be sent, before anything is dialled for it. */
bool secrets_admit(struct exchange *exchange);

/* Just before a server takes it. */
bool secrets_insert(struct exchange *exchange);

/* The keyring has changed. */
void secrets_review(struct exchange *exchange);

/* For each head of the response, and its trailers. */
bool secrets_mask_head(struct exchange *exchange, struct head *head);

/* Masks the response's body beyond `ready`, and takes out what cannot be judged yet. */
bool secrets_mask_body(struct exchange *exchange);

void secrets_free(struct exchange *exchange);
