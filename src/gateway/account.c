#include "gateway/account.h"

#include "base/digest.h"
#include "base/fs.h"
#include "base/mem.h"
#include "base/random.h"
#include "base/text.h"

#include <ctype.h>
#include <fcntl.h>
#include <sys/file.h>

#define KEYS_FILE_MAX (4 * MiB)
#define TENANT_MAX 64
#define BLANKS " \t\r"
#define BOM "\xef\xbb\xbf"

#define refuse(err, ...) error_set(err, HUTCH_ERR_INVALID_ARGUMENT, __VA_ARGS__)

void accounts_init(struct accounts *accounts)
{
    *accounts = (struct accounts){0};
    list_init(&accounts->all);
}

void accounts_fini(struct accounts *accounts)
{
    list_each (account, &accounts->all, struct account, node) {
        free(account->tenant);
        free(account);
    }
    map_fini(&accounts->by_tag);
    map_fini(&accounts->by_digest);
}

static struct account *account_for(struct accounts *accounts, const char *tenant, struct error *err)
{
    char digest[DIGEST_SIZE];
    struct account *account;

    digest_bytes(tenant, strlen(tenant), digest);
    account = map_get(&accounts->by_tag, digest, ACCOUNT_TAG_LENGTH);
    if (account && !text_equal(account->tenant, tenant)) {
        (void)refuse(err, "ids cannot tell '%s' from '%s'; rename one", tenant, account->tenant);
        return NULL;
    }
    if (account)
        return account;

    account = mem_new(struct account);
    account->tenant = mem_strdup(tenant);
    memcpy(account->tag, digest, ACCOUNT_TAG_LENGTH);
    list_init(&account->trunks);
    list_init(&account->watchers);
    list_append(&accounts->all, &account->node);
    map_put(&accounts->by_tag, digest, ACCOUNT_TAG_LENGTH, account);
    return account;
}

static int check_tenant(const char *tenant, struct error *err)
{
    if (!text_is_name(tenant) || strlen(tenant) > TENANT_MAX)
        return refuse(err, "a tenant's name has up to %d letters, digits, '_', '.' and '-'",
                      TENANT_MAX);
    if (text_equal(tenant, "default") || text_starts(tenant, "uid-"))
        return refuse(err, "a gateway may not act for '%s', which is the host's own", tenant);
    return 0;
}

/* No message quotes the second word, which may be a key that was pasted by mistake. */
static int parse_line(struct accounts *accounts, char *line, struct map *keys, struct buf *owners,
                      struct error *err)
{
    char *tenant, *digest;
    struct account *account;

    *strchrnul(line, '#') = '\0';
    tenant = strtok_r(NULL, BLANKS, &line);
    digest = strtok_r(NULL, BLANKS, &line);
    if (!tenant)
        return 0;
    for (char *at = digest; at && *at; at++)
        *at = (char)tolower((uint8_t)*at);
    if (!digest || strtok_r(NULL, BLANKS, &line) || !text_starts(digest, DIGEST_PREFIX) ||
        !digest_is_valid(digest + strlen(DIGEST_PREFIX)))
        return refuse(err, "expected a tenant, and then " DIGEST_PREFIX " and the key's digest");
    digest += strlen(DIGEST_PREFIX);
    if (check_tenant(tenant, err) < 0 || !(account = account_for(accounts, tenant, err)))
        return -1;
    if (map_get(keys, map_text(digest)))
        return refuse(err, "an earlier line has the same key");
    map_put(keys, map_text(digest), account);
    buf_append(owners, (void *)&account, sizeof(void *));
    return 0;
}

int accounts_parse(struct accounts *accounts, const char *text, size_t size, struct error *err)
{
    auto_free char *copy = mem_check(strndup(text, size));
    auto_with(map_fini) struct map keys = {0};
    auto_buf struct buf owners = {0};
    char *rest = copy + (text_starts(copy, BOM) ? strlen(BOM) : 0);

    if (strlen(copy) != size)
        return refuse(err, "it is not text; save it as UTF-8");
    for (unsigned number = 1; rest; number++) {
        if (parse_line(accounts, strsep(&rest, "\n"), &keys, &owners, err) < 0)
            return error_wrap(err, "line %u", number);
    }

    list_each (account, &accounts->all, struct account, node)
        account->has_key = false;
    for (size_t i = 0; i < keys.count; i++)
        ((struct account **)owners.data)[i]->has_key = true;
    map_fini(&accounts->by_digest);
    accounts->by_digest = keys;
    keys = (struct map){0};
    return 0;
}

int accounts_load(struct accounts *accounts, const char *path, struct error *err)
{
    auto_buf struct buf text = {0};

    if (fs_read(path, KEYS_FILE_MAX, &text, err) < 0)
        return -1;
    if (accounts_parse(accounts, buf_text(&text), text.size, err) < 0)
        return error_wrap(err, "%s", path);
    return 0;
}

/* How long the search takes depends on the digest alone, which tells nothing about any key. */
struct account *accounts_by_key(const struct accounts *accounts, const char *key)
{
    char digest[DIGEST_SIZE];

    digest_bytes(key, strlen(key), digest);
    return key[0] ? map_get(&accounts->by_digest, map_text(digest)) : NULL;
}

struct account *accounts_by_tag(const struct accounts *accounts, const char *tag)
{
    struct account *account = map_get(&accounts->by_tag, map_text(tag));

    return account && account->has_key ? account : NULL;
}

static int append_key(const char *path, const char *tenant, const char *key, struct error *err)
{
    auto_close int fd = open(path, O_WRONLY | O_APPEND | O_CREAT | O_CLOEXEC, 0644);
    auto_with(accounts_fini) struct accounts trial;
    auto_buf struct buf text = {0};
    char digest[DIGEST_SIZE];
    size_t old_size;

    accounts_init(&trial);
    if (fd < 0 || flock(fd, LOCK_EX) < 0)
        return error_path(err, "cannot write %s", path);
    if (fs_read(path, KEYS_FILE_MAX, &text, err) < 0)
        return -1;
    old_size = text.size;
    digest_bytes(key, strlen(key), digest);
    buf_printf(&text, "%s%s " DIGEST_PREFIX "%s\n",
               old_size && text.data[old_size - 1] != '\n' ? "\n" : "", tenant, digest);
    if (accounts_parse(&trial, buf_text(&text), text.size, err) < 0)
        return error_wrap(err, "%s", path);
    if (fs_write_all(fd, text.data + old_size, text.size - old_size, err) < 0)
        return -1;
    return fsync(fd) < 0 ? error_sys(err, "cannot write %s", path) : 0;
}

/* Older SDKs insist on this form. */
char *accounts_issue_key(const char *path, const char *tenant, struct error *err)
{
    auto_free char *key = NULL;
    char parts[3][ID_SIZE];

    for (size_t i = 0; i < ARRAY_SIZE(parts); i++)
        random_id(parts[i]);
    key = mem_printf("e2b_%s%s%.8s", parts[0], parts[1], parts[2]);
    if (check_tenant(tenant, err) < 0 || append_key(path, tenant, key, err) < 0)
        return NULL;
    return take_ptr(key);
}
