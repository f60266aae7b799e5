/* A report as one page, which has no script and loads nothing. */
#pragma once

#include "base/buf.h"

#include <jansson.h>

void html_render(struct buf *out, const json_t *report);
