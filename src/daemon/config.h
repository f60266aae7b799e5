/* The daemon's configuration: defaults, then an INI file, then flags. */
#pragma once

#include "base/log.h"
#include "sandbox/settings.h"

struct config {
    struct settings settings;
    char *socket; /* NULL for the one that goes with the state folder */
    uint32_t clients;
    enum log_level log_level;
    bool keep_on_exit;
};

void config_init(struct config *config);
void config_fini(struct config *config);

/* An error names the file and the line. */
int config_read(struct config *config, const char *path, struct error *err);

int config_set(struct config *config, const char *section, const char *key, const char *value,
               struct error *err);

/* The same from "section.key=value". */
int config_assign(struct config *config, const char *assignment, struct error *err);
