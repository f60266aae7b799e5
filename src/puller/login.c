#include "puller/login.h"

#include "base/fs.h"
#include "base/mem.h"
#include "base/spawn.h"
#include "base/text.h"
#include "base/units.h"
#include "image/progress.h"

#include <fcntl.h>
#include <grp.h>
#include <jansson.h>
#include <openssl/evp.h>
#include <pwd.h>
#include <sys/mman.h>

#define CONFIG_IN_HOME "%s/.docker/config.json"
#define CONFIG_MAX MiB
#define TOKEN_USER "<token>" /* a helper's way to say that the secret is a refresh token */

static const char *text_at(json_t *object, const char *key)
{
    json_t *text = json_object_get(object, key);

    return json_string_length(text) ? json_string_value(text) : NULL;
}

static char *encode_basic(const char *user, const char *password)
{
    auto_free char *pair = mem_printf("%s:%s", user, password);
    unsigned char *encoded = mem_zalloc(strlen(pair) * 2 + 4);

    EVP_EncodeBlock(encoded, (unsigned char *)pair, (int)strlen(pair));
    return (char *)encoded;
}

/* A key is a host, or a URL on it. Returns NULL if the table has neither. */
static const char *key_for(json_t *table, const char *host)
{
    size_t size = strlen(host);
    const char *key;
    json_t *value;

    if (json_object_get(table, host))
        return host;
    json_object_foreach (table, key, value) {
        const char *scheme_end = strstr(key, "://"), *rest = scheme_end ? scheme_end + 3 : key;

        if (strcspn(rest, "/") == size && strncmp(rest, host, size) == 0)
            return key;
    }
    return NULL;
}

/* A helper fails when it has nothing for the server, which may well not need anything. */
static int ask_helper(const char *helper, const char *server, struct login *login,
                      struct error *err)
{
    auto_close int question = memfd_create("question", MFD_CLOEXEC);
    auto_close int answer = memfd_create("answer", MFD_CLOEXEC), pidfd = -1;
    const char *argv[] = {fs_path("docker-credential-%s", helper), "get", NULL}, *user, *secret;
    json_auto_t *found = NULL;

    if (!text_is_name(helper))
        return error_set(err, HUTCH_ERR_INVALID_ARGUMENT, "'%s' is no credential helper", helper);
    if (answer < 0 || pwrite(question, server, strlen(server), 0) < 0)
        return error_sys(err, "cannot run %s", argv[0]);
    pidfd = spawn_start(
        &(struct spawn){argv, .fds = (int[]){question, answer, STDERR_FILENO}, .fd_count = 3}, err);
    if (pidfd < 0)
        progress_step("Going without credentials: %s", err->message);
    if (pidfd < 0 || spawn_reap(pidfd) != 0)
        return 0;

    lseek(answer, 0, SEEK_SET);
    found = json_loadfd(answer, 0, NULL);
    if (json_unpack(found, "{s:s, s:s}", "Username", &user, "Secret", &secret) < 0)
        return error_set(err, HUTCH_ERR_INVALID_ARGUMENT, "%s gave no credentials", argv[0]);
    if (text_equal(user, TOKEN_USER))
        login->refresh_token = mem_strdup(secret);
    else if (secret[0])
        login->basic = encode_basic(user, secret);
    return 0;
}

static int read_entry(json_t *config, const char *host, struct login *login, struct error *err)
{
    json_t *auths = json_object_get(config, "auths");
    json_t *helpers = json_object_get(config, "credHelpers");
    const char *key = key_for(auths, host) ?: host, *server = key_for(helpers, host) ?: key;
    const char *helper = text_at(helpers, server) ?: text_at(config, "credsStore");
    json_t *entry = json_object_get(auths, key);

    if (helper && ask_helper(helper, server, login, err) < 0)
        return -1;
    if (login->basic || login->refresh_token)
        return 0;
    login->refresh_token = mem_strdup(text_at(entry, "identitytoken"));
    login->basic = mem_strdup(text_at(entry, "auth"));
    if (!login->basic && text_at(entry, "username") && text_at(entry, "password"))
        login->basic = encode_basic(text_at(entry, "username"), text_at(entry, "password"));
    return 0;
}

/* Whoever ran sudo, if they have a config. */
static const struct passwd *find_sudoer(void)
{
    const struct passwd *user;
    struct error ignored;
    uint64_t uid;

    if (geteuid() != 0 ||
        units_count(getenv("SUDO_UID") ?: "", 1, UINT32_MAX - 1, &uid, &ignored) < 0)
        return NULL;
    user = getpwuid((uid_t)uid);
    return user && access(fs_path(CONFIG_IN_HOME, user->pw_dir), F_OK) == 0 ? user : NULL;
}

/* Returns its path, or NULL. A user's config names programs, which must not run as root. */
static char *choose_config(struct error *err)
{
    const char *folder = getenv("DOCKER_CONFIG"), *home = getenv("HOME") ?: "";
    const struct passwd *user;

    if (folder && folder[0])
        return mem_printf("%s/config.json", folder);
    if (access(fs_path(CONFIG_IN_HOME, home), F_OK) == 0 || !(user = find_sudoer()))
        return mem_printf(CONFIG_IN_HOME, home);
    if (initgroups(user->pw_name, user->pw_gid) < 0 || setgid(user->pw_gid) < 0 ||
        setuid(user->pw_uid) < 0 || setenv("HOME", user->pw_dir, 1) < 0) {
        (void)error_sys(err, "cannot become %s", user->pw_name);
        return NULL;
    }
    return mem_printf(CONFIG_IN_HOME, user->pw_dir);
}

int login_find(const char *host, struct login *login, struct error *err)
{
    const char *path = login->path = choose_config(err);
    auto_buf struct buf text = {.wipes = true};
    json_auto_t *config = NULL;
    json_error_t fault;

    if (!path)
        return -1;
    if (fs_read(path, CONFIG_MAX, &text, err) < 0)
        return err->errnum == ENOENT || err->errnum == ENOTDIR ? 0 : -1;
    if (text.size == 0)
        return 0;
    config = json_loads(buf_text(&text), 0, &fault);
    /* The parser's own words might quote a password. */
    if (!config)
        return error_set(err, HUTCH_ERR_INVALID_ARGUMENT, "%s is not JSON, at line %d", path,
                         fault.line);
    return read_entry(config, host, login, err) < 0 ? error_wrap(err, "%s", path) : 0;
}
