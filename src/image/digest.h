/* SHA-256, in lowercase hexadecimal: how contents are named. */
#pragma once

#include "base/error.h"

#include <stdbool.h>

#define DIGEST_SIZE 65

void digest_bytes(const void *data, size_t size, char digest[DIGEST_SIZE]);

/* Blocks. */
int digest_file(const char *path, char digest[DIGEST_SIZE], struct error *err);

bool digest_is_valid(const char *text);
