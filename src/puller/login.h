/* What `docker login` has left for a registry: in config.json, or with a credential helper. */
#pragma once

#include "base/error.h"

/* Either may be NULL. */
struct login {
    char *basic;         /* USER:PASSWORD, in base 64 */
    char *refresh_token; /* for OAuth 2 */
};

/* Fills in a zeroed login. Finding none is no failure. */
int login_find(const char *host, struct login *login, struct error *err);
