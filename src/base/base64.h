/* Base64 in the standard alphabet, with padding. Both append to `out`. */
#pragma once

#include "base/buf.h"
#include "base/error.h"

void base64_encode(struct buf *out, const void *data, size_t size);
int base64_decode(struct buf *out, const char *text, size_t size, struct error *err);
