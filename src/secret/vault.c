#include "secret/vault.h"

#include "base/clock.h"
#include "base/fs.h"
#include "base/log.h"
#include "base/mem.h"
#include "base/text.h"
#include "rpc/encode.h"
#include "rpc/value.h"
#include "secret/binding.h"

#include <ctype.h>
#include <sys/prctl.h>

#define refuse(err, ...) error_set(err, HUTCH_ERR_INVALID_ARGUMENT, __VA_ARGS__)
#define WAY_OUT                                                                                    \
    "Nothing has been changed. Put the right key there, or start with secrets.storage=memory and " \
    "remove the secrets"

static void secret_free(struct secret *secret)
{
    list_remove(&secret->node);
    rpc_value_free(secret->label);
    rpc_value_free(secret->row);
    free(secret);
}

static struct secret *find(const struct vault *vault, const char *tenant, const char *name)
{
    list_each (secret, &vault->secrets, struct secret, node) {
        if (text_equal(secret->label->name, name) && text_equal(secret->label->tenant, tenant))
            return secret;
    }
    return NULL;
}

/* It takes the place of any other of its name. */
static void insert(struct vault *vault, struct secret *secret)
{
    struct secret *old = find(vault, secret->label->tenant, secret->label->name);
    struct list *before = &vault->secrets;

    if (old)
        secret_free(old);
    list_each (other, &vault->secrets, struct secret, node) {
        if (strcmp(other->label->name, secret->label->name) > 0) {
            before = &other->node;
            break;
        }
    }
    list_append(before, &secret->node);
}

static char *row_key(const char *tenant, const char *name)
{
    return mem_printf("%s/%s", tenant, name);
}

void vault_init(struct vault *vault)
{
    *vault = (struct vault){0};
    list_init(&vault->secrets);
}

void vault_fini(struct vault *vault)
{
    list_each (secret, &vault->secrets, struct secret, node)
        secret_free(secret);
    seal_key_free(take_ptr(vault->disk_key));
    seal_key_free(take_ptr(vault->memory_key));
}

/* Start-up. */

static void adopt(void *arg, void *value)
{
    struct secret *secret = mem_new(struct secret);
    struct error err;

    *secret = (struct secret){.row = value, .locked = true};
    secret->label = rpc_value_parse(&rpc_type_secret_label, secret->row->label.data,
                                    secret->row->label.size, &err);
    if (secret->label) {
        insert(arg, secret);
        return;
    }
    log_error("a stored secret cannot be read", "error", err.message);
    secret_free(secret);
}

/* A key is only made up while there is nothing that an earlier one sealed. */
static int choose_key_file(const struct vault *vault, const char *configured, const char *state_dir,
                           char path[PATH_MAX], struct error *err)
{
    const char *credentials = getenv("CREDENTIALS_DIRECTORY");

    if (configured) {
        fs_format_path(path, "%s", configured);
        return 0;
    }
    if (credentials && access(fs_format_path(path, "%s/" VAULT_KEY_NAME, credentials), F_OK) == 0)
        return 0;
    if (access(fs_format_path(path, "%s/" VAULT_KEY_NAME, state_dir), F_OK) < 0 &&
        errno == ENOENT && list_empty(&vault->secrets))
        return seal_key_generate(path, err);
    return 0;
}

static int unlock(struct vault *vault, const char *path, struct error *err)
{
    list_each (secret, &vault->secrets, struct secret, node) {
        auto_buf struct buf value = {0};

        if (!text_equal(secret->row->key_id, vault->disk_key->id))
            return error_set(err, HUTCH_ERR_INVALID_STATE,
                             "%s is the wrong key for the stored secrets. " WAY_OUT, path);
        secret->locked =
            !seal_open(vault->disk_key, secret->row->label, secret->row->sealed, &value);
        if (secret->locked)
            log_error("a stored secret is damaged; set it again", "tenant", secret->label->tenant,
                      "secret", secret->label->name);
    }
    return 0;
}

int vault_open(struct vault *vault, struct store *store, const struct vault_settings *settings,
               const char *state_dir, struct error *err)
{
    char path[PATH_MAX];

    /* A value is in the clear on its way through the process. */
    if (prctl(PR_SET_DUMPABLE, 0) < 0)
        return error_sys(err, "cannot turn core dumps off");
    vault->store = store;
    vault->memory_key = seal_key_random();
    if (store_load(store, STORE_SECRETS, adopt, vault, err) < 0)
        return -1;
    if (settings->memory_only)
        return 0;

    if (choose_key_file(vault, settings->key_file, state_dir, path, err) == 0)
        vault->disk_key = seal_key_read(path, err);
    if (vault->disk_key)
        return unlock(vault, path, err);
    if (list_empty(&vault->secrets))
        return error_wrap(err, "the key for secrets");
    return error_set(err, err->code, "the key for the stored secrets: %s. " WAY_OUT, err->message);
}

/* Changes. */

/* It must be fit for a header, and come back from one unchanged, or masking would miss it. */
static int check_value(struct hutch_bytes value, struct error *err)
{
    const uint8_t *bytes = value.data;

    for (size_t i = 0; i < value.size; i++) {
        if (iscntrl(bytes[i]))
            return refuse(err, "the value holds %s, which a header cannot carry",
                          bytes[i] == '\n' || bytes[i] == '\r' ? "a line break"
                          : bytes[i]                           ? "a control character"
                                                               : "a NUL byte");
    }
    if (bytes[0] == ' ' || bytes[value.size - 1] == ' ')
        return refuse(err, "the value starts or ends with a space, which a header cannot carry");
    return 0;
}

static int check_set(const struct vault *vault, const char *tenant, const struct secret *old,
                     const struct hutch_secret_set_params *params, struct error *err)
{
    size_t count = 0;

    if (params->expires_ms && params->expires_ms <= clock_unix_ms())
        return refuse(err, "the time at which it expires has already passed");
    list_each (secret, &vault->secrets, struct secret, node)
        count += text_equal(secret->label->tenant, tenant);
    if (!old && count >= SECRETS_PER_TENANT_MAX)
        return error_set(err, HUTCH_ERR_NO_SPACE, "there are already %d secrets; delete one",
                         SECRETS_PER_TENANT_MAX);
    return check_value(params->value, err);
}

static struct hutch_binding *choose_binding(const struct secret *old,
                                            const struct hutch_secret_set_params *params,
                                            struct error *err)
{
    if (params->binding)
        return binding_canonical(params->binding, err);
    /* The label of a locked one has not been verified. */
    if (old && !old->locked)
        return rpc_value_copy(&rpc_type_binding, old->label->binding);
    (void)refuse(err, "secret '%s' is %s, so it needs a host to be bound to", params->name,
                 old ? "locked" : "new");
    return NULL;
}

static const struct seal_key *key_of(const struct vault *vault, const struct secret *secret)
{
    return secret->memory_only ? vault->memory_key : vault->disk_key;
}

static struct secret *secret_new(const struct vault *vault, const struct stored_secret_label *label,
                                 struct hutch_bytes value, bool memory_only)
{
    struct secret *secret = mem_new(struct secret);
    auto_buf struct buf encoded = {0}, sealed = {0};
    struct stored_secret_row row;

    secret->memory_only = memory_only;
    secret->label = rpc_value_copy(&rpc_type_secret_label, label);
    rpc_encode(&encoded, &rpc_type_secret_label, label);
    row.key_id = key_of(vault, secret)->id;
    row.label = (struct hutch_bytes){encoded.data, encoded.size};
    seal_value(key_of(vault, secret), row.label, value, &sealed);
    row.sealed = (struct hutch_bytes){sealed.data, sealed.size};
    secret->row = rpc_value_copy(&rpc_type_secret_row, &row);
    return secret;
}

const struct secret *vault_set(struct vault *vault, struct actor actor,
                               const struct hutch_secret_set_params *params, struct error *err)
{
    const struct secret *old = find(vault, actor.tenant, params->name);
    bool memory_only = params->memory_only || !vault->disk_key || (old && old->memory_only);
    auto_value struct hutch_binding *binding = NULL;
    auto_free char *key = NULL;
    struct secret *secret;

    if (check_set(vault, actor.tenant, old, params, err) < 0 ||
        !(binding = choose_binding(old, params, err)))
        return NULL;
    secret = secret_new(vault,
                        &(struct stored_secret_label){
                            .tenant = actor.tenant,
                            .name = params->name,
                            .binding = binding,
                            .updated_ms = clock_unix_ms(),
                            .expires_ms = params->expires_ms,
                        },
                        params->value, memory_only);
    insert(vault, secret);

    /* An earlier value on disk would come back at the next start. */
    key = row_key(actor.tenant, params->name);
    if (memory_only)
        store_delete(vault->store, STORE_SECRETS, key);
    else
        store_put(vault->store, STORE_SECRETS, key, actor, secret->row);
    return secret;
}

int vault_delete(struct vault *vault, const char *tenant, const char *name, struct error *err)
{
    struct secret *secret = find(vault, tenant, name);
    auto_free char *key = row_key(tenant, name);

    /* In any case: a deletion that the disk refused has left a row, and this may be its retry. */
    store_delete(vault->store, STORE_SECRETS, key);
    if (!secret)
        return error_set(err, HUTCH_ERR_NOT_FOUND, "there is no secret '%s'", name);
    secret_free(secret);
    return 0;
}

/* Questions. */

const struct secret *vault_find(const struct vault *vault, const char *tenant, const char *name)
{
    return find(vault, tenant, name);
}

bool vault_reveal(const struct vault *vault, const struct secret *secret, struct buf *value)
{
    return !secret->locked &&
           seal_open(key_of(vault, secret), secret->row->label, secret->row->sealed, value);
}

struct hutch_secret secret_describe(const struct secret *secret)
{
    const struct stored_secret_label *label = secret->label;
    bool expired = label->expires_ms && label->expires_ms <= clock_unix_ms();

    return (struct hutch_secret){
        .name = label->name,
        .state = secret->locked ? HUTCH_SECRET_STATE_LOCKED
                 : expired      ? HUTCH_SECRET_STATE_EXPIRED
                                : HUTCH_SECRET_STATE_READY,
        .binding = label->binding,
        .memory_only = secret->memory_only,
        .updated_ms = label->updated_ms,
        .expires_ms = label->expires_ms,
    };
}
