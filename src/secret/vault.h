/*
 * Every tenant's secrets. A value stays sealed, in memory as on disk, and is opened only for as
 * long as it takes to hand it to a gate. One that is for memory only is sealed under a key that
 * ends with the process.
 */
#pragma once

#include "rpc/schema.h"
#include "secret/seal.h"
#include "store/store.h"

#define SECRETS_PER_TENANT_MAX 1024

/* The name of the key, as a systemd credential and in the state folder. */
#define VAULT_KEY_NAME "secrets.key"

struct vault_settings {
    char *key_file; /* NULL for the credential, or else the file in the state folder */
    bool memory_only;
};

/* It lasts until it is set again, or deleted. */
struct secret {
    struct stored_secret_label *label;
    struct stored_secret_row *row;
    bool memory_only, locked;
    struct list node;
};

struct vault {
    struct store *store;
    struct seal_key *disk_key; /* NULL if nothing may be written */
    struct seal_key *memory_key;
    struct list secrets; /* by name */
};

void vault_init(struct vault *vault);
void vault_fini(struct vault *vault);

/* It blocks. If the key is missing or wrong, it fails and has changed nothing. */
int vault_open(struct vault *vault, struct store *store, const struct vault_settings *settings,
               const char *state_dir, struct error *err);

/* These two queue their change for the store. */
const struct secret *vault_set(struct vault *vault, struct actor actor,
                               const struct hutch_secret_set_params *params, struct error *err);
int vault_delete(struct vault *vault, const char *tenant, const char *name, struct error *err);

const struct secret *vault_find(const struct vault *vault, const char *tenant, const char *name);

/* Appends the value, unless the secret is locked. */
bool vault_reveal(const struct vault *vault, const struct secret *secret, struct buf *value);

/* As callers see it. It points into the secret. */
struct hutch_secret secret_describe(const struct secret *secret);
