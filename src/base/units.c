#include "base/units.h"

#include <inttypes.h>
#include <stdbool.h>
#include <string.h>
#include <strings.h>

#define DIGITS "0123456789"
#define DURATION_MAX_MS (3650 * 86400e3)

struct unit {
    const char *suffix;
    double factor;
};

/* Reads "DIGITS[.DIGITS] SUFFIX". strtod() alone would also take signs, exponents and "nan". */
static bool scale(const char *text, const struct unit *units, double *value)
{
    const char *end = text + strspn(text, DIGITS);

    if (end == text)
        return false;
    if (*end == '.')
        end += 1 + strspn(end + 1, DIGITS);
    end += strspn(end, " ");

    for (; units->suffix; units++) {
        if (strcasecmp(end, units->suffix) == 0) {
            *value = strtod(text, NULL) * units->factor;
            return true;
        }
    }
    return false;
}

int units_count(const char *text, uint64_t min, uint64_t max, uint64_t *count, struct error *err)
{
    errno = 0;
    *count = strtoull(text, NULL, 10);
    if (!text[0] || text[strspn(text, DIGITS)] || errno || *count < min || *count > max)
        return error_set(err, HUTCH_ERR_INVALID_ARGUMENT,
                         "'%s' is not a whole number from %" PRIu64 " to %" PRIu64, text, min, max);
    return 0;
}

int units_mib(const char *text, uint32_t *mib, struct error *err)
{
    static const struct unit units[] = {
        {"", 1},         {"m", 1},        {"mb", 1},        {"mi", 1},     {"mib", 1},
        {"g", 1024},     {"gb", 1024},    {"gi", 1024},     {"gib", 1024}, {"t", 1 << 20},
        {"tb", 1 << 20}, {"ti", 1 << 20}, {"tib", 1 << 20}, {0},
    };
    double value;

    if (!scale(text, units, &value) || value > UINT32_MAX || (value > 0 && value < 1))
        return error_set(err, HUTCH_ERR_INVALID_ARGUMENT,
                         "'%s' is not a size; write it like 512M or 2G", text);
    *mib = (uint32_t)value;
    return 0;
}

int units_ms(const char *text, uint64_t *ms, struct error *err)
{
    static const struct unit units[] = {
        {"ms", 1},     {"", 1e3},     {"s", 1e3},     {"m", 60e3},
        {"min", 60e3}, {"h", 3600e3}, {"d", 86400e3}, {0},
    };
    double value;

    if (!scale(text, units, &value) || value > DURATION_MAX_MS || (value > 0 && value < 1))
        return error_set(err, HUTCH_ERR_INVALID_ARGUMENT,
                         "'%s' is not a duration; write it like 500ms, 30s, 10m or 2h", text);
    *ms = (uint64_t)(value + 0.5);
    return 0;
}

int units_ratio(const char *text, double *ratio, struct error *err)
{
    static const struct unit units[] = {{"", 1}, {0}};

    if (!scale(text, units, ratio) || *ratio <= 0 || *ratio > 1e6)
        return error_set(err, HUTCH_ERR_INVALID_ARGUMENT, "'%s' is not a ratio; write it like 1.5",
                         text);
    return 0;
}
