#include "base/timings.h"

#include "base/mem.h"

void timings_init(struct timings *timings)
{
    *timings = (struct timings){0};
    list_init(&timings->all);
}

void timings_fini(struct timings *timings)
{
    list_each (timing, &timings->all, struct timing, node) {
        free(timing->operation);
        free(timing);
    }
    map_fini(&timings->by_name);
}

void timings_add(struct timings *timings, const char *operation, const char *suffix,
                 const char *step, uint64_t ns)
{
    auto_free char *name = mem_printf("%s%s %s", operation, suffix, step);
    struct timing *timing = map_get(&timings->by_name, map_text(name));

    if (!timing) {
        timing = mem_new(struct timing);
        timing->operation = mem_printf("%s%s", operation, suffix);
        timing->step = step;
        list_append(&timings->all, &timing->node);
        map_put(&timings->by_name, map_text(name), timing);
    }
    histogram_add(&timing->durations, ns);
}
