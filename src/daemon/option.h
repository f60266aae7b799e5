/* One setting of the configuration, and the kinds of value that it can have. */
#pragma once

#include "base/error.h"

#include <stdbool.h>
#include <stdint.h>

struct option {
    const char *section, *key, *fallback;
    enum { LIVE, RESTART, TENANCY } change; /* at a reload, at a restart, or with the tenancy */
    const struct option_kind *kind;
    size_t offset;
    uint64_t min, max;
};

struct option_kind {
    int (*parse)(const struct option *option, const char *text, void *at, struct error *err);
    size_t size;
    /* Only for a value that starts with a pointer to memory of its own. */
    bool (*same)(const void *a, const void *b);
};

extern const struct option_kind option_text, option_image, option_optional, option_servers;
extern const struct option_kind option_ranges, option_endpoint, option_group;
extern const struct option_kind option_count, option_size, option_duration, option_ratio;
extern const struct option_kind option_level, option_fate, option_storage, option_isolation;
