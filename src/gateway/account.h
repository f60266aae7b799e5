/*
 * The tenants that the file of keys names. A line of it is `TENANT sha256:DIGEST`, so the file
 * holds no key. An account lasts until accounts_fini(), even if a later file leaves it out.
 */
#pragma once

#include "base/error.h"
#include "base/list.h"
#include "base/map.h"

#define ACCOUNT_TAG_LENGTH 12

struct account {
    char *tenant;
    char tag[ACCOUNT_TAG_LENGTH + 1]; /* stands for it in the ids of its sandboxes */
    bool has_key;

    struct list trunks, watchers;
    unsigned errand_count, port_errand_count, watcher_count;
    size_t weight; /* what its errands hold of requests and of listings */
    struct list node;
};

struct accounts {
    struct list all;
    struct map by_tag, by_digest;
};

void accounts_init(struct accounts *accounts);
void accounts_fini(struct accounts *accounts);

/* Replaces the keys with those in a file, or in its text. After a failure, the old ones stay. */
int accounts_load(struct accounts *accounts, const char *path, struct error *err);
int accounts_parse(struct accounts *accounts, const char *text, size_t size, struct error *err);

/* Each returns NULL unless the account has a key. */
struct account *accounts_by_key(const struct accounts *accounts, const char *key);
struct account *accounts_by_tag(const struct accounts *accounts, const char *tag);

/* Makes up a key, and adds its line to the file, which need not exist. The caller frees it. */
char *accounts_issue_key(const char *path, const char *tenant, struct error *err);
