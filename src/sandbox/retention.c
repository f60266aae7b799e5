#include "sandbox/retention.h"

bool retention_wants(struct retention *retention, uint64_t time_ms)
{
    bool wanted = false;

    for (size_t i = 0; i < retention->count; i++) {
        uint64_t period = time_ms / retention->tiers[i].every_ms;

        if (retention->kept[i] == retention->tiers[i].keep ||
            (retention->kept[i] > 0 && period == retention->period[i]))
            continue;
        retention->period[i] = period;
        retention->kept[i]++;
        wanted = true;
    }
    return wanted;
}
