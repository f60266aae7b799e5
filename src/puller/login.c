#include "puller/login.h"

#include "base/fs.h"
#include "base/mem.h"
#include "base/spawn.h"
#include "base/text.h"
#include "image/progress.h"

#include <fcntl.h>
#include <jansson.h>
#include <openssl/evp.h>
#include <sys/mman.h>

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

/* A key is a host, or a URL on it. Without either, it would be the host. */
static const char *key_for(json_t *table, const char *host)
{
    size_t size = strlen(host);
    const char *key;
    json_t *value;

    if (json_object_get(table, host))
        return host;
    json_object_foreach(table, key, value)
    {
        const char *scheme_end = strstr(key, "://"), *rest = scheme_end ? scheme_end + 3 : key;

        if (strcspn(rest, "/") == size && strncmp(rest, host, size) == 0)
            return key;
    }
    return host;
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
    const char *key = key_for(auths, host);
    const char *helper =
        text_at(json_object_get(config, "credHelpers"), host) ?: text_at(config, "credsStore");
    json_t *entry = json_object_get(auths, key);

    if (helper && ask_helper(helper, key, login, err) < 0)
        return -1;
    if (login->basic || login->refresh_token)
        return 0;
    login->refresh_token = mem_strdup(text_at(entry, "identitytoken"));
    login->basic = mem_strdup(text_at(entry, "auth"));
    if (!login->basic && text_at(entry, "username") && text_at(entry, "password"))
        login->basic = encode_basic(text_at(entry, "username"), text_at(entry, "password"));
    return 0;
}

int login_find(const char *host, struct login *login, struct error *err)
{
    const char *folder = getenv("DOCKER_CONFIG"), *home = getenv("HOME");
    auto_free char *path = folder && folder[0] ? mem_printf("%s/config.json", folder)
                                               : mem_printf("%s/.docker/config.json", home ?: "");
    auto_buf struct buf text = {.wipes = true};
    json_auto_t *config = NULL;
    json_error_t fault;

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
