#include "puller/registry.h"

#include "base/fs.h"
#include "base/mem.h"
#include "base/text.h"

#include <arpa/inet.h>
#include <jansson.h>

#define DOCKER_CA "/etc/docker/certs.d/%s/ca.crt"
#define AUTHORITIES_MAX (4 * MiB)
#define TOKEN_REPLY_MAX MiB

#define denied(err, ...) error_set(err, HUTCH_ERR_PERMISSION_DENIED, __VA_ARGS__)

static bool is_loopback(const char *host)
{
    auto_free char *name = mem_printf("%.*s", (int)strcspn(host, ":"), host);
    struct in_addr address;

    return text_equal(name, "localhost") || text_starts(host, "[::1]") ||
           (inet_pton(AF_INET, name, &address) == 1 &&
            ntohl(address.s_addr) >> 24 == IN_LOOPBACKNET);
}

static void go_plain(struct registry *registry)
{
    registry->plain = true;
    transfer_allow_plain(registry->client);
}

int registry_open(struct registry *registry, const char *ca_file, struct error *err)
{
    auto_buf struct buf authorities = {0};

    if (fs_read(ca_file ?: fs_path(DOCKER_CA, registry->host), AUTHORITIES_MAX, &authorities, err) <
            0 &&
        ca_file)
        return -1;
    registry->client = transfer_client(&authorities);
    registry->may_plain = is_loopback(registry->host);
    if (registry->may_plain)
        curl_easy_setopt(registry->client, CURLOPT_NOPROXY, "*");
    if (registry->plain)
        go_plain(registry);
    return login_find(registry->host, &registry->login, err);
}

/* Says why a response was no success, in the server's words too. */
static int explain(const struct registry *registry, struct transfer *transfer, struct error *err)
{
    json_auto_t *complaint = json_loads(buf_text(&transfer->complaint), 0, NULL);
    bool logged_in = registry->login.basic || registry->login.refresh_token;
    const char *words = "no reason given";

    json_unpack(complaint, "{s:[{s:s}]}", "errors", "message", &words);
    if (transfer->status == 401 || transfer->status == 403)
        return denied(err, "access denied (%.150s); %s for %s in %s", words,
                      logged_in ? "check the name, and the credentials"
                                : "there are no credentials",
                      registry->host, registry->login.path);
    if (transfer->status == 404)
        return error_set(err, HUTCH_ERR_NOT_FOUND, "the registry does not have it (%.150s)", words);
    return error_set(err, HUTCH_ERR_UNAVAILABLE, "the registry answers with status %ld (%.150s)",
                     transfer->status, words);
}

/* Returns the value of one of a challenge's KEY=VALUE or KEY="VALUE" pairs, or NULL. */
static char *challenge_value(const char *challenge, const char *key)
{
    for (const char *at = strchrnul(challenge, ' '); *(at += strspn(at, " \t,"));) {
        size_t key_size = strcspn(at, "=,");
        bool wanted = key_size == strlen(key) && strncasecmp(at, key, key_size) == 0, quoted;
        auto_buf struct buf value = {0};

        at += key_size + (at[key_size] == '=');
        quoted = *at == '"';
        for (at += quoted; *at && *at != (quoted ? '"' : ','); at++) {
            at += quoted && at[0] == '\\' && at[1];
            buf_append(&value, at, 1);
        }
        at += *at != '\0';
        if (wanted)
            return mem_strdup(buf_text(&value));
    }
    return NULL;
}

static void add_field(struct buf *form, const char *key, const char *value)
{
    char *escaped = value ? mem_check(curl_easy_escape(NULL, value, 0)) : NULL;

    if (escaped)
        buf_printf(form, "%s%s=%s", form->size ? "&" : "", key, escaped);
    curl_free(escaped);
}

static int authorize(struct registry *registry, const char *scheme, const char *secret,
                     struct error *err)
{
    for (const unsigned char *at = (const unsigned char *)secret; *at; at++) {
        if (*at <= ' ' || *at > '~')
            return denied(err, "its %s credentials are not fit for a header", scheme);
    }
    free(registry->authorization);
    registry->authorization = mem_printf("%s %s", scheme, secret);
    return 0;
}

static int fetch_token(struct registry *registry, const char *challenge, struct error *err)
{
    auto_free char *realm = challenge_value(challenge, "realm"), *url = NULL;
    auto_free char *service = challenge_value(challenge, "service");
    auto_with(transfer_fini) struct transfer transfer = {.size = TOKEN_REPLY_MAX};
    const struct login *login = &registry->login;
    auto_buf struct buf form = {.wipes = true};
    json_auto_t *reply = NULL;
    const char *token;

    if (!realm)
        return denied(err, "the registry wants a token, but does not say from where");
    add_field(&form, "service", service);
    add_field(&form, "scope", fs_path("repository:%s:pull", registry->repository));
    if (login->refresh_token) {
        add_field(&form, "client_id", PACKAGE);
        add_field(&form, "grant_type", "refresh_token");
        add_field(&form, "refresh_token", login->refresh_token);
        transfer.url = realm;
        transfer.form = buf_text(&form);
    } else {
        url = mem_printf("%s%c%s", realm, strchr(realm, '?') ? '&' : '?', buf_text(&form));
        transfer.url = url;
        if (login->basic && authorize(registry, "Basic", login->basic, err) < 0)
            return -1;
        transfer.authorization = login->basic ? registry->authorization : NULL;
    }
    if (transfer_run(registry->client, &transfer, err) < 0 ||
        (!transfer_succeeded(&transfer) && explain(registry, &transfer, err) < 0))
        return error_wrap(err, "cannot get a token from %.100s", realm);

    reply = json_loads(buf_text(&transfer.body), 0, NULL);
    token = json_string_value(json_object_get(reply, "token")
                                  ?: json_object_get(reply, "access_token"));
    return token ? authorize(registry, "Bearer", token, err)
                 : denied(err, "%.100s gave no token", realm);
}

/* Returns 1 if there is something new to try, 0 if not, or -1. */
static int meet_challenge(struct registry *registry, struct error *err)
{
    const char *challenge;
    long redirects = 0;

    /* Where a registry sends us for a blob has no claim to its credentials. */
    curl_easy_getinfo(registry->client, CURLINFO_REDIRECT_COUNT, &redirects);
    if (redirects > 0)
        return 0;
    for (size_t i = 0; (challenge = transfer_header(registry->client, "WWW-Authenticate", i));
         i++) {
        if (strncasecmp(challenge, "Bearer ", strlen("Bearer ")) == 0)
            return fetch_token(registry, challenge, err) ?: 1;
        if (strncasecmp(challenge, "Basic", strlen("Basic")) == 0 && registry->login.basic)
            return authorize(registry, "Basic", registry->login.basic, err) ?: 1;
    }
    return 0;
}

static int ask(struct registry *registry, const char *kind, const char *name,
               struct transfer *transfer, struct error *err)
{
    auto_free char *url = mem_printf("%s://%s/v2/%s/%s/%s", registry->plain ? "http" : "https",
                                     registry->host, registry->repository, kind, name);

    transfer->url = url;
    transfer->authorization = registry->authorization;
    return transfer_run(registry->client, transfer, err);
}

int registry_get(struct registry *registry, const char *kind, const char *name,
                 struct transfer *transfer, struct error *err)
{
    int result = ask(registry, kind, name, transfer, err);

    if (transfer->code == CURLE_SSL_CONNECT_ERROR && registry->may_plain) {
        go_plain(registry);
        result = ask(registry, kind, name, transfer, err);
    }
    registry->may_plain = false;

    /* A token may expire during a long pull, and even during one blob. */
    for (uint64_t challenged_at = UINT64_MAX;
         result == 0 && transfer->status == 401 && transfer->taken != challenged_at;) {
        challenged_at = transfer->taken;
        result = meet_challenge(registry, err);
        if (result > 0)
            result = ask(registry, kind, name, transfer, err);
    }
    if (transfer->code == CURLE_SSL_CONNECT_ERROR)
        return error_set(err, err->code, "%s; --plain-http does without TLS", err->message);
    if (transfer->code == CURLE_PEER_FAILED_VERIFICATION)
        return error_set(err, err->code, "%s; --ca names an authority to trust", err->message);
    return result < 0 || transfer_succeeded(transfer) ? result : explain(registry, transfer, err);
}
