#include "agent/memory.h"

#include "base/scope.h"

#include <malloc.h>
#include <sys/sysinfo.h>

#define JOURNALS_MIN (4 * MiB)
#define JOURNALS_MAX (64 * MiB)
/* For frames on their way through the link, and for the kernel. */
#define HEADROOM (8 * MiB)

#define HEAP_BLOCK_MAX (1 * MiB)
#define HEAP_SLACK (2 * MiB)

struct memory memory;

void memory_plan(void)
{
    struct sysinfo info = {0};
    size_t available;

    sysinfo(&info);
    available = info.freeram * info.mem_unit;
    memory.journals = MIN(MAX(available / 16, JOURNALS_MIN), JOURNALS_MAX);
    memory.commands = available - MIN(memory.journals + HEADROOM, available / 2);

    /* Buffers come and go with every packet. Keeping their pages spares a fault for each. */
    mallopt(M_MMAP_THRESHOLD, HEAP_BLOCK_MAX);
    mallopt(M_TRIM_THRESHOLD, HEAP_SLACK);
}
