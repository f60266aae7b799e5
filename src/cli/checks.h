/* What `hutch doctor` looks at. A new check is a function and a row in checks.c. */
#pragma once

#include "base/error.h"
#include "base/mem.h"

#include <hutch/hutch.h>

enum verdict { VERDICT_OK, VERDICT_SKIPPED, VERDICT_WARNING, VERDICT_FAILED };

/* What the checks may look at. They change nothing. */
struct patient {
    const char *state_dir;
    bool state_dir_guessed; /* the daemon may be using another */

    /* These are NULL without a daemon, and `refusal` then says why. */
    const struct hutch_daemon_info_result *info;
    const struct hutch_capacity_result *capacity;
    struct error refusal;
};

struct finding {
    enum verdict verdict;
    char *detail;
    char *fix; /* every warning and failure has one */
};

#define finding(verdict, fix, ...)                                                                 \
    ((struct finding){verdict, mem_printf(__VA_ARGS__), mem_strdup(fix)})
#define ok(...) finding(VERDICT_OK, NULL, __VA_ARGS__)
#define skipped(...) finding(VERDICT_SKIPPED, NULL, __VA_ARGS__)
#define warning(fix, ...) finding(VERDICT_WARNING, fix, __VA_ARGS__)
#define failed(fix, ...) finding(VERDICT_FAILED, fix, __VA_ARGS__)

/* The caller frees its texts. */
typedef struct finding check_fn(const struct patient *patient);

struct check {
    const char *name;
    check_fn *run;
};

/* Ends with a row that has no name. */
extern const struct check checks[];
