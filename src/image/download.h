/* Fetching a file over HTTP or HTTPS, through the proxy that the environment names. */
#pragma once

#include "base/buf.h"
#include "base/error.h"

/* Returns `url` without its credentials, to show and free; or NULL if it cannot be fetched. */
char *download_name(const char *url, struct error *err);

/* Fills `out`, with progress shown. It blocks, for ten minutes at most. */
int download(const char *url, size_t limit, struct buf *out, struct error *err);
