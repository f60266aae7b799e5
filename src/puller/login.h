/* What `docker login` has left for a registry: in config.json, or with a credential helper. */
#pragma once

#include "base/error.h"

struct login {
    char *path;          /* of the config.json that was looked for */
    char *basic;         /* USER:PASSWORD, in base 64; or NULL */
    char *refresh_token; /* for OAuth 2; or NULL */
};

/*
 * Fills in a zeroed login. Finding none is no failure. Under sudo, if only the user who ran that
 * has a config, the process becomes that user.
 */
int login_find(const char *host, struct login *login, struct error *err);
