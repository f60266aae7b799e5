#include "egress/parcel.h"

#include "base/log.h"
#include "base/mem.h"
#include "base/text.h"
#include "egress/egress.h"
#include "egress/routes.h"

/*
 * A secret whose value the gate may have. That outlasts the grant, since a report of a last use can
 * cross with the parcel that takes the secret away.
 */
struct receipt {
    struct list node;
    char *name;
    bool in_last_parcel;
};

static struct receipt *find_receipt(const struct egress *egress, const char *name)
{
    list_each (receipt, &egress->receipts, struct receipt, node) {
        if (text_equal(receipt->name, name))
            return receipt;
    }
    return NULL;
}

static void receipt_free(struct receipt *receipt)
{
    list_remove(&receipt->node);
    free(receipt->name);
    free(receipt);
}

static void note_receipt(struct egress *egress, const char *name)
{
    struct receipt *receipt = find_receipt(egress, name);

    if (!receipt) {
        receipt = mem_new(struct receipt);
        receipt->name = mem_strdup(name);
        list_append(&egress->receipts, &receipt->node);
    }
    receipt->in_last_parcel = true;
}

static void age_receipts(struct egress *egress)
{
    bool settled = egress->warden.acknowledged == egress->warden.told;

    list_each (receipt, &egress->receipts, struct receipt, node) {
        if (settled && !receipt->in_last_parcel)
            receipt_free(receipt);
        else
            receipt->in_last_parcel = false;
    }
}

void parcels_forget(struct egress *egress)
{
    list_each (receipt, &egress->receipts, struct receipt, node)
        receipt_free(receipt);
}

static void add_grant(struct parcel *parcel, struct egress *egress,
                      const struct stored_grant_row *grant)
{
    const struct secret *secret = vault_find(egress->vault, egress->actor.tenant, grant->secret);
    struct inner_gate_secret *item = &parcel->secrets[parcel->count];
    struct buf *value = &parcel->values[parcel->count];

    *item = (struct inner_gate_secret){grant->secret, grant->placeholder, grant->binding};
    parcel->items[parcel->count++] = item;
    if (!secret || !vault_reveal(egress->vault, secret, value))
        return;
    item->binding = secret->label->binding;
    item->value = (struct hutch_bytes){value->data, value->size};
    item->expires_ms = secret->label->expires_ms;
    note_receipt(egress, grant->secret);
}

void parcel_pack(struct parcel *parcel, struct egress *egress)
{
    age_receipts(egress);
    each_grant (grant, egress->grants) {
        /* A secret may be granted under several variables. */
        if (grant == grants_find(egress->grants, grant->secret) &&
            (!grant->binding || grant_is_usable(grant, egress->policy)))
            add_grant(parcel, egress, grant);
    }
}

void parcel_fini(struct parcel *parcel)
{
    for (size_t i = 0; i < parcel->count; i++)
        buf_fini(&parcel->values[i]);
}

void on_egress_used(struct rpc_call *call, const struct inner_egress_used_params *params)
{
    struct egress *egress = egress_of(call);

    if (!find_receipt(egress, params->secret)) {
        rpc_refuse(call, HUTCH_ERR_PERMISSION_DENIED, "the gate was not given the secret '%s'",
                   params->secret);
        return;
    }
    report(egress, SECRET_USED, "secret", params->secret, "name", params->name, "port",
           params->port ? log_number(params->port) : NULL, "request", params->request, "count",
           log_number(params->count));
    rpc_reply(call, NULL);
}
