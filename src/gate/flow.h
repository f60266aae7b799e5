/* The count of the guest's flows, TCP and UDP alike. gate.h has what their owners need. */
#pragma once

#include "gate/gate.h"

/* NULL, and reported under `layer`, if the guest holds all that it may. */
struct flow *flow_begin(const char *layer, uint32_t address, uint16_t port);

/* Copies them. */
void flow_set_names(struct flow *flow, const struct inner_egress_recall_result *recalled);

/* The flow's own copy of the name, which lasts as long as the flow; or NULL. */
const char *flow_find_name(const struct flow *flow, const char *name);

/* Runs the `on_review` of each flow that has one. */
void flow_review_all(void);
