/* egress.certify: a certificate for the gate, if the rules have it inspect that name. */
#include "egress/routes.h"

#include "base/mem.h"
#include "egress/egress.h"
#include "rpc/value.h"

static const struct rate rate = {.per_s = 20, .burst = 200};

/* It may outlive its sandbox, of which it keeps nothing. */
struct signing {
    struct job job;
    struct rpc_call *call;
    const struct authority *authority;
    struct inner_egress_certify_params *params;
    struct buf certificate;
};

static int sign(struct job *job, struct error *err)
{
    struct signing *signing = container_of(job, struct signing, job);

    return authority_sign(signing->authority, signing->params->name, signing->params->public_key,
                          &signing->certificate, err);
}

static void on_signed(struct job *job, const struct error *err)
{
    auto_free struct signing *signing = container_of(job, struct signing, job);
    struct buf *der = &signing->certificate;

    if (err)
        rpc_fail(signing->call, err);
    else
        rpc_reply(signing->call, &(struct inner_egress_certify_result){{der->data, der->size}});
    rpc_value_free(signing->params);
    buf_fini(der);
}

void on_egress_certify(struct rpc_call *call, const struct inner_egress_certify_params *params)
{
    struct egress *egress = egress_of(call);
    struct verdict verdict = egress_judge_name(egress, params->name, (uint16_t)params->port);
    struct inner_egress_denied_params denial = {
        .layer = "certificate",
        .name = params->name,
        .port = params->port,
        .rule = verdict_rule(verdict),
        .reason = verdict_allows(verdict) ? "its traffic is not inspected" : verdict.reason,
    };
    struct signing *signing;

    if (verdict.access != HUTCH_ACCESS_INSPECTED) {
        report_refusal(egress, call, denial);
    } else if (!egress->authority) {
        denial.reason = "the authority that the guest trusts has been removed";
        report_refusal(egress, call, denial);
    } else if (!bucket_take(&egress->certificates, rate, ev_now(egress->loop))) {
        denial.reason = "the sandbox is over its limit of certificates";
        report_denial(egress, denial);
        rpc_refuse(call, HUTCH_ERR_BUSY, "%s", denial.reason);
    } else {
        signing = mem_new(struct signing);
        signing->job = (struct job){.run = sign, .done = on_signed};
        signing->call = call;
        signing->authority = egress->authority;
        signing->params = rpc_value_copy(&rpc_type_egress_certify_params, params);
        workers_submit(egress->host->engine->workers, &signing->job);
    }
}
