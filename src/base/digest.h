/* SHA-256, in lowercase hexadecimal: how contents are named. */
#pragma once

#include "base/error.h"

#include <stdbool.h>

#define DIGEST_SIZE 65
#define DIGEST_PREFIX "sha256:" /* where one is shown to callers, or comes from an image */

void digest_bytes(const void *data, size_t size, char digest[DIGEST_SIZE]);

/* For data that comes in pieces. digest_end() frees what digest_begin() returned. */
struct evp_md_ctx_st *digest_begin(void);
void digest_add(struct evp_md_ctx_st *context, const void *data, size_t size);
void digest_end(struct evp_md_ctx_st *context, char digest[DIGEST_SIZE]);

/* Blocks. */
int digest_file(const char *path, char digest[DIGEST_SIZE], struct error *err);

bool digest_is_valid(const char *text);
