#include "gateway/gateway.h"

#include "base/base64.h"
#include "base/clock.h"
#include "base/mem.h"
#include "base/text.h"
#include "base/units.h"
#include "gateway/e2b/routes.h"
#include "gateway/fields.h"

#define ENVD_PORT 49983

/* Where a request says that it is going, if that is into a sandbox. */
struct address {
    char id[PUBLIC_ID_SIZE + 1]; /* with room to be too long */
    uint64_t port;
};

/* From a Host of `PORT-ID.DOMAIN`, or else from the headers that the SDKs send. */
static struct address address_of(const struct message *request)
{
    const char *host = message_header(request, "Host") ?: "";
    const char *id = host + strspn(host, "0123456789");
    const char *port = message_header(request, "E2b-Sandbox-Port");
    struct address address = {.port = ENVD_PORT};

    if (id > host && id[0] == '-' && strspn(id + 1, "0123456789abcdef") == PUBLIC_ID_LENGTH) {
        address.port = strtoull(host, NULL, 10);
        memcpy(address.id, id + 1, PUBLIC_ID_LENGTH);
        return address;
    }
    id = message_header(request, "E2b-Sandbox-Id") ?: "";
    memcpy(address.id, id, strnlen(id, PUBLIC_ID_SIZE));
    if (port && units_count(port, 0, UINT16_MAX, &address.port, &(struct error){0}) < 0)
        address.port = 0;
    return address;
}

/* Each of these admits the errand, or refuses it. */

static void admit_by_key(struct errand *errand)
{
    const char *key = errand_header(errand, "X-API-Key") ?: "";
    struct account *account = accounts_by_key(&errand->gateway->accounts, key);

    if (!account)
        errand_refuse(errand, FAULT_UNAUTHENTICATED, "X-API-Key is missing or wrong");
    else if (!strstr(errand->route->path, "/sandboxes/*") ||
             errand_aim(errand, account, errand->operand))
        errand_admit(errand, account);
}

static void admit_by_id(struct errand *errand, const char *public_id)
{
    const char *tag = strlen(public_id) == PUBLIC_ID_LENGTH ? public_id + ID_LENGTH : "";
    struct account *account = accounts_by_tag(&errand->gateway->accounts, tag);

    if (errand_aim(errand, account, public_id))
        errand_admit(errand, account);
}

/* The SDKs name the guest's user as that of Basic credentials. */
static bool read_user(struct errand *errand)
{
    const char *credentials = errand_header(errand, "Authorization") ?: "";
    auto_buf struct buf text = {0};
    struct error err;

    errand->user = url_query_get(&errand->query, "username");
    if (errand->user || strncasecmp(credentials, "Basic ", strlen("Basic ")) != 0)
        return true;
    credentials += strlen("Basic ");
    if (base64_decode(&text, credentials, strlen(credentials), &err) < 0 ||
        strlen(buf_text(&text)) != text.size)
        return errand_refuse(errand, FAULT_INVALID, "the Authorization header is malformed");
    *strchrnul(buf_text(&text), ':') = '\0';
    errand->user = text.data[0] ? errand_keep(errand, mem_strdup((char *)text.data)) : NULL;
    return true;
}

static void admit_by_signature(struct errand *errand, const char *signature)
{
    struct signed_file file = {
        url_query_get(&errand->query, "path") ?: "",
        text_equal(errand->route->method, "GET") ? "read" : "write",
        errand->user = url_query_get(&errand->query, "username"),
        url_query_get(&errand->query, "signature_expiration"),
    };
    const char *signer = tokens_find_signer(&errand->gateway->tokens, file, signature);
    uint64_t expiry_s;

    if (file.expiry &&
        units_count(file.expiry, clock_unix_ms() / 1000, INT64_MAX, &expiry_s, &(struct error){0}))
        errand_refuse(errand, FAULT_UNAUTHENTICATED, "the signature has expired");
    else if (!signer)
        errand_refuse(errand, FAULT_UNAUTHENTICATED,
                      "the signature is wrong, or its sandbox has not been used here lately");
    else
        admit_by_id(errand, signer);
}

static void admit_by_token(struct errand *errand, const char *public_id)
{
    const char *signature = url_query_get(&errand->query, "signature");
    struct tokens *tokens = &errand->gateway->tokens;

    if (token_matches(tokens, TOKEN_ACCESS, public_id, errand_header(errand, "X-Access-Token"))) {
        tokens_remember(tokens, public_id);
        if (read_user(errand))
            admit_by_id(errand, public_id);
    } else if (signature && text_equal(errand->route->path, "/files")) {
        admit_by_signature(errand, signature);
    } else {
        errand_refuse(errand, FAULT_UNAUTHENTICATED,
                      "X-Access-Token is missing, or is not that of E2b-Sandbox-Id");
    }
}

static bool read_target(struct errand *errand)
{
    const struct message *request = &errand->exchange->request;
    char *path = errand_keep(errand, mem_strdup(message_target(request)));
    char *query = strchrnul(path, '?'), *operand = NULL;
    const struct route *route;
    struct error err;

    if (*query)
        *query++ = '\0';
    route = routes_find(message_method(request), path, &operand);
    if (!route)
        return errand_refuse(errand, FAULT_LACKING, "hutch does not have the route %s %.255s",
                             message_method(request), path);
    errand->route = route;
    errand->operand = operand;
    if (url_parse_query(query, &errand->query, &err) < 0 ||
        (operand && url_decode(operand, &err) < 0))
        return errand_refuse(errand, FAULT_INVALID, "%s", err.message);
    return route->takes_query || fields_check_query(errand, NULL);
}

void gateway_serve(struct server *server, struct exchange *exchange)
{
    struct errand *errand = errand_new(container_of(server, struct gateway, server), exchange);
    struct address address = address_of(&exchange->request);

    errand->route = &route_to_port;
    if (message_target(&exchange->request)[0] != '/') {
        errand_refuse(errand, FAULT_INVALID, "the target must be a path");
    } else if (address.port < 1 || address.port > UINT16_MAX) {
        errand_refuse(errand, FAULT_INVALID, "the port must be from 1 to 65535");
    } else if (address.port != ENVD_PORT) {
        errand->port = (uint32_t)address.port;
        admit_by_id(errand, address.id);
    } else if (read_target(errand)) {
        if (errand->route->dialect == DIALECT_API)
            admit_by_key(errand);
        else
            admit_by_token(errand, address.id);
    }
}

void gateway_enforce_keys(struct gateway *gateway)
{
    list_each (account, &gateway->accounts.all, struct account, node) {
        if (!account->has_key)
            trunks_close(account);
    }
}

void gateway_close(struct gateway *gateway)
{
    server_close(&gateway->server);
    list_each (account, &gateway->accounts.all, struct account, node) {
        trunks_close(account);
        watchers_close(account);
    }
    ev_invoke_pending(EV_DEFAULT); /* in which the errands end */
    accounts_fini(&gateway->accounts);
}
