#include "gate/flow.h"

#include "base/mem.h"
#include "rpc/value.h"

#include <malloc.h>

#define TRIM_AFTER_S 1

struct entry {
    struct flow flow;
    struct inner_egress_recall_result *recalled;
    struct list node;
};

static struct list entries = LIST_INITIALIZER(entries);
static size_t count;

struct flow *flow_begin(const char *layer, uint32_t address, uint16_t port)
{
    struct entry *entry;

    if (count >= gate.flows_max) {
        gate_report_denial((struct inner_egress_denied_params){
            layer, "the sandbox has too many flows open", .address = address, .port = port});
        return NULL;
    }
    entry = mem_new(struct entry);
    entry->flow = (struct flow){.address = address, .port = port};
    list_append(&entries, &entry->node);
    count++;
    return &entry->flow;
}

void flow_set_names(struct flow *flow, const struct inner_egress_recall_result *recalled)
{
    struct entry *entry = container_of(flow, struct entry, flow);

    entry->recalled = rpc_value_copy(&rpc_type_egress_recall_result, recalled);
    flow->names = entry->recalled->names;
}

const char *flow_find_name(const struct flow *flow, const char *name)
{
    for (size_t i = 0; i < flow->names.count; i++) {
        if (strcmp(flow->names.items[i], name) == 0)
            return flow->names.items[i];
    }
    return NULL;
}

bool flow_has_name(const struct flow *flow, const char *name)
{
    return flow_find_name(flow, name) != NULL;
}

static void on_lull(struct ev_loop *loop, ev_timer *timer, int events)
{
    ev_timer_stop(loop, timer);
    malloc_trim(0);
}

/* Gives back what a burst of flows has left on the heap, once they have stopped ending. */
static void trim_later(void)
{
    static ev_timer lull;

    if (!ev_is_active(&lull) && !ev_is_pending(&lull))
        ev_timer_init(&lull, on_lull, 0, TRIM_AFTER_S);
    ev_timer_again(gate.loop, &lull);
}

void flow_end(struct flow *flow)
{
    struct entry *entry = container_of(flow, struct entry, flow);

    list_remove(&entry->node);
    count--;
    rpc_value_free(entry->recalled);
    free(entry);
    trim_later();
}

void flow_review_all(void)
{
    list_each (entry, &entries, struct entry, node) {
        if (entry->flow.on_review)
            entry->flow.on_review(&entry->flow);
    }
}
