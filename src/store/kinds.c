#include "store/kinds.h"

#include "base/text.h"

static const char *const activity_patterns[] = {"connection", "exec", "file",
                                                "net",        "port", "secret.used"};
static const struct hutch_strings activity = {activity_patterns, ARRAY_SIZE(activity_patterns)};

static bool covers(const char *pattern, const char *kind)
{
    size_t size = strlen(pattern);

    size -= size > 0 && pattern[size - 1] == '.';
    return strncmp(kind, pattern, size) == 0 && (kind[size] == '\0' || kind[size] == '.');
}

bool kinds_cover(struct hutch_strings patterns, const char *kind)
{
    for (size_t i = 0; i < patterns.count; i++) {
        if (covers(patterns.items[i], kind))
            return true;
    }
    return patterns.count == 0;
}

enum lane kind_lane(const char *kind)
{
    return kinds_cover(activity, kind) ? LANE_ACTIVITY : LANE_RECORDS;
}

bool kinds_reach(struct hutch_strings patterns, enum lane lane)
{
    for (size_t i = 0; i < patterns.count; i++) {
        if (kind_lane(patterns.items[i]) == lane)
            return true;
    }
    /* A short pattern, such as `secret`, spans both. */
    for (size_t i = 0; lane == LANE_ACTIVITY && i < activity.count; i++) {
        if (kinds_cover(patterns, activity.items[i]))
            return true;
    }
    return patterns.count == 0;
}
