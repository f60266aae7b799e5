/* What every part of a gate shares. A process is one gate, for one sandbox. */
#pragma once

#include "policy/policy.h"
#include "rpc/channel.h"

struct gate {
    struct ev_loop *loop;
    struct channel daemon;
    struct policy *policy; /* keep nothing from it past the current callback */

    int epoll_fd; /* the loop's */
    int raw_fd;   /* SLOT_RAW */
    int pipe[2];  /* for splicing */
    uint32_t guest_address, flows_max;
    uint64_t bytes_per_s;
};

extern struct gate gate;

/* One of the guest's TCP connections, whatever becomes of it. */
struct flow {
    uint32_t address; /* where the guest has connected to; in the host's order */
    uint16_t port;
    struct hutch_strings names; /* what it was given that address for */

    /* Runs when the rules have changed. It must end, there and then, what they no longer allow. */
    void (*on_review)(struct flow *flow);
    void *owner;
};

bool flow_has_name(const struct flow *flow, const char *name);

static inline struct verdict flow_judge_address(const struct flow *flow)
{
    struct address address = address_from_ipv4(flow->address);

    return policy_address(gate.policy, &address, flow->port, false);
}

/* Frees it, and makes room for another. Its connections are the owner's to close. */
void flow_end(struct flow *flow);

/* Sends the daemon a call whose answer does not matter. False if too many are under way. */
bool gate_tell(const struct rpc_method *method, const void *params);

/* Tells the daemon of a refusal. Long texts are cut, and a flood is only counted. */
void gate_report_denial(struct inner_egress_denied_params denial);

/* Closes a socket that the daemon has dialled, and tells it so. Stop its watchers first. */
void gate_hang_up(int fd, struct inner_egress_hang_up_params params);
