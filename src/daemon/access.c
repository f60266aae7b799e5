#include "daemon/access.h"

#include "base/mem.h"
#include "base/text.h"
#include "daemon/client.h"
#include "daemon/routes.h"
#include "rpc/value.h"
#include "sandbox/sandbox.h"

#include <stdio.h>

#define deny(err, ...) error_set(err, HUTCH_ERR_PERMISSION_DENIED, __VA_ARGS__)

int rights_init(struct rights *rights, int fd, const struct tenancy *tenancy, struct error *err)
{
    if (identity_read(&rights->identity, fd, err) < 0)
        return -1;
    snprintf(rights->caller, sizeof rights->caller, "uid:%u", rights->identity.uid);
    identity_home(&rights->identity, tenancy, rights->tenant);
    rights->role = identity_role(&rights->identity, tenancy);
    if (!rights->role)
        return deny(err, "user %u is in no group that hutchd's configuration gives a role",
                    rights->identity.uid);
    return 0;
}

void rights_fini(struct rights *rights)
{
    identity_fini(&rights->identity);
    rpc_value_free(rights->restriction);
}

bool rights_hold_under(const struct rights *rights, const struct tenancy *tenancy)
{
    return identity_role(&rights->identity, tenancy) >= rights->role &&
           identity_may_assume(&rights->identity, tenancy, rights->tenant);
}

/* Judging a call. */

static bool has_verb(const struct hutch_restriction *restriction, const struct rpc_method *method)
{
    for (size_t i = 0; i < restriction->verbs.count; i++) {
        if (text_equal(restriction->verbs.items[i], method->name))
            return true;
    }
    return false;
}

/* NULL if the method has no such parameter, or else where its value is. */
static const char *const *name_in(const struct rpc_method *method, const void *params,
                                  const char *key)
{
    for (size_t i = 0; i < method->params->field_count; i++) {
        const struct rpc_field *field = &method->params->fields[i];

        if (text_equal(field->name, key))
            return (const char *const *)((const char *)params + field->offset);
    }
    return NULL;
}

/* Its id goes on meaning it after it has gone, for its logs and events. */
static int check_sandbox(const struct client *client, const char *name, struct error *err)
{
    const char *id = client->rights.restriction->sandbox;
    const struct sandbox *named =
        registry_find(&client->server->host->sandboxes, client->actor.tenant, name);

    return text_equal(named ? named->info->id : name, id) ? 0 : registry_miss(name, err);
}

static int check_snapshot(const struct client *client, const char *name, struct error *err)
{
    const struct snapshot *named =
        snapshots_find(&client->server->host->snapshots, client->actor.tenant, name, err);

    if (named && text_equal(named->info->sandbox, client->rights.restriction->sandbox))
        return 0;
    return snapshots_miss(name, err);
}

static int check_restricted(const struct client *client, const struct rpc_method *method,
                            const void *params, struct error *err)
{
    const struct hutch_restriction *restriction = client->rights.restriction;
    const char *const *sandbox = name_in(method, params, "sandbox");
    const char *const *snapshot = name_in(method, params, "snapshot");

    if (!has_verb(restriction, method))
        return deny(err, "this connection is restricted, and may not call %s", method->name);
    if (sandbox && !*sandbox)
        return deny(err, "this connection is restricted, and must name its sandbox, %s",
                    restriction->sandbox);
    if (sandbox && check_sandbox(client, *sandbox, err) < 0)
        return -1;
    return snapshot ? check_snapshot(client, *snapshot, err) : 0;
}

int access_check(const struct rpc_call *call, const void *params, struct error *err)
{
    const struct client *client = client_of(call);
    const struct rpc_method *method = call->method;

    if (method->access == RPC_ACCESS_ANYONE)
        return 0;
    if (method->access == RPC_ACCESS_OPERATOR && !client_is_operator(client))
        return deny(err, "only an operator may call %s", method->name);
    return client->rights.restriction ? check_restricted(client, method, params, err) : 0;
}

/* Giving rights up. */

/* The answer to an earlier call would go to whoever has the connection next. */
static int check_alone(const struct rpc_call *call, struct error *err)
{
    if (call->peer->calls.count > 1)
        return error_set(err, HUTCH_ERR_INVALID_STATE, "%s must wait for the calls under way",
                         call->method->name);
    return 0;
}

static bool is_printable(const char *text)
{
    auto_buf struct buf escaped = {0};

    text_escape(&escaped, text, strlen(text), "", "");
    return escaped.size == strlen(text);
}

static int assume(struct rpc_call *call, const struct hutch_connection_assume_params *params,
                  struct error *err)
{
    struct client *client = client_of(call);
    struct rights *rights = &client->rights;

    if (rights->settled && !params->caller && text_equal(params->tenant, rights->tenant))
        return 0;
    if (rights->settled)
        return deny(err, "this connection is %s of tenant '%s' for good", rights->caller,
                    rights->tenant);
    if (!identity_may_assume(&rights->identity, host_of(call)->settings->tenancy, params->tenant))
        return deny(err, "%s may not act for tenant '%s'", rights->caller, params->tenant);
    if (params->caller && !is_printable(params->caller))
        return error_set(err, HUTCH_ERR_INVALID_ARGUMENT, "caller has a control character");
    if (check_alone(call, err) < 0 || client_settle(client, params->tenant, err) < 0)
        return -1;
    if (params->caller)
        snprintf(rights->caller, sizeof rights->caller, "uid:%u/%s", rights->identity.uid,
                 params->caller);
    return 0;
}

void daemon_connection_assume(struct rpc_call *call,
                              const struct hutch_connection_assume_params *params)
{
    struct error err;

    if (assume(call, params, &err) < 0)
        rpc_fail(call, &err);
    else
        rpc_reply(call, NULL);
}

static bool verb_covers(const char *verb, const struct rpc_method *method)
{
    size_t length = strlen(verb);

    return text_starts(method->name, verb) &&
           (!method->name[length] || method->name[length] == '.');
}

/* Marks the routes that a verb stands for, of those that the connection still has. */
static int choose(const struct rights *rights, const char *verb, bool *chosen, struct error *err)
{
    bool known = false, kept = false;

    for (size_t i = 0; i < daemon_service.count; i++) {
        const struct rpc_method *method = daemon_service.routes[i].method;

        if (!verb_covers(verb, method))
            continue;
        kept |= method->access == RPC_ACCESS_ANYONE;
        known |= method->access == RPC_ACCESS_SANDBOX;
        if (method->access == RPC_ACCESS_SANDBOX &&
            (!rights->restriction || has_verb(rights->restriction, method)))
            kept = chosen[i] = true;
    }
    if (kept)
        return 0;
    if (known)
        return deny(err, "this connection has given up '%s'", verb);
    return error_set(err, HUTCH_ERR_INVALID_ARGUMENT,
                     "'%s' is not a method on one sandbox, or a family such as 'process' or 'file'",
                     verb);
}

static int narrow(struct rpc_call *call, const struct hutch_restriction *params, struct error *err)
{
    struct client *client = client_of(call);
    struct rights *rights = &client->rights;
    const struct sandbox *sandbox =
        registry_find(&host_of(call)->sandboxes, rights->tenant, params->sandbox);
    auto_free bool *chosen = mem_zalloc(daemon_service.count * sizeof *chosen);
    auto_free const char **verbs = mem_resize(NULL, daemon_service.count, sizeof *verbs);
    struct hutch_restriction narrowed = {.verbs = {verbs}};

    if (!sandbox || (rights->restriction && check_sandbox(client, params->sandbox, err) < 0))
        return registry_miss(params->sandbox, err);
    for (size_t i = 0; i < params->verbs.count; i++) {
        if (choose(rights, params->verbs.items[i], chosen, err) < 0)
            return -1;
    }
    if (check_alone(call, err) < 0 || client_settle(client, rights->tenant, err) < 0)
        return -1;

    narrowed.sandbox = sandbox->info->id;
    for (size_t i = 0; i < daemon_service.count; i++) {
        if (chosen[i])
            verbs[narrowed.verbs.count++] = daemon_service.routes[i].method->name;
    }
    rpc_value_free(rights->restriction);
    rights->restriction = rpc_value_copy(&rpc_type_restriction, &narrowed);
    return 0;
}

void daemon_connection_restrict(struct rpc_call *call, const struct hutch_restriction *params)
{
    const struct client *client = client_of(call);
    auto_buf struct buf verbs = {0};
    struct error err;

    if (narrow(call, params, &err) < 0) {
        rpc_fail(call, &err);
        return;
    }
    events_emit(&host_of(call)->events, "connection.restricted", client->actor,
                client->rights.restriction->sandbox, "verbs", events_join(&verbs, params->verbs));
    rpc_reply(call, client->rights.restriction);
}
