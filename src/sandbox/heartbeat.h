/* Finds a guest that has halted or hung, whose VMM lives on and whose link stays open. */
#pragma once

#include "rpc/link.h"

struct heartbeat {
    /* Runs at each beat once the guest has been silent too long, until heartbeat_stop(). */
    void (*on_silence)(struct heartbeat *heartbeat, const struct error *err);

    struct link *link;
    ev_timer timer;
    bool pinged;
    unsigned silent_beats;
    uint64_t received_at_beat;
};

/* The heartbeat must outlive the link's peer, which may hold a ping of its. */
void heartbeat_init(struct heartbeat *heartbeat, struct link *link,
                    void (*on_silence)(struct heartbeat *heartbeat, const struct error *err));
void heartbeat_start(struct heartbeat *heartbeat, double interval_s);
void heartbeat_stop(struct heartbeat *heartbeat);
