/* The daemon's configuration: defaults, then an INI file, then flags. */
#pragma once

#include "base/log.h"
#include "sandbox/settings.h"

struct endpoint {
    struct address address;
    uint32_t port; /* 0 for none */
};

struct config {
    struct settings settings;
    char *socket; /* NULL for the one that goes with the state folder */
    uint32_t clients;
    enum log_level log_level;
    bool keep_on_exit;
    struct endpoint metrics;

    struct buf retired; /* pointers to what a reload has replaced, and a worker may still read */
};

void config_init(struct config *config);
void config_fini(struct config *config);

/* An error names the file and the line. */
int config_read(struct config *config, const char *path, struct error *err);

/* Fails, with a hint, unless there can be such a section. */
int config_check_section(const char *section, struct error *err);

int config_set(struct config *config, const char *section, const char *key, const char *value,
               struct error *err);

/* The same from "section.key=value". */
int config_assign(struct config *config, const char *assignment, struct error *err);

/*
 * Fails if the daemon could not start with it, as far as can be told without changing anything or
 * asking the network. What the caller may not look at passes, with a warning. Blocks.
 */
int config_check(const struct config *config, struct error *err);

/* Names as flags spell them, each with a space after it. */
struct config_changes {
    struct buf applied, pending;
};

/*
 * Takes from `fresh` each setting that can change while the daemon runs, and notes every one that
 * differed. Each is one word, so a worker that reads it meanwhile gets the old value or the new.
 * The old tenancy goes to `fresh`, since only the loop reads that.
 */
void config_adopt(struct config *config, struct config *fresh, struct config_changes *changes);
