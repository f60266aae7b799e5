/* One repository of an OCI registry, and the authentication that it asks for. It is never freed. */
#pragma once

#include "puller/login.h"
#include "puller/transfer.h"

struct registry {
    char *host, *repository;
    struct login login;
    CURL *client;
    bool plain;     /* it is reached without TLS */
    bool may_plain; /* that is to be tried if it turns out to speak none */
    char *authorization;
};

/* Set `host`, `repository` and `plain` first. It reads the user's files. `ca_file` may be NULL. */
int registry_open(struct registry *registry, const char *ca_file, struct error *err);

/* Runs a transfer of /v2/REPOSITORY/KIND/NAME, and fails unless that succeeds. */
int registry_get(struct registry *registry, const char *kind, const char *name,
                 struct transfer *transfer, struct error *err);
