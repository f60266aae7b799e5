#include "tree/ration.h"

#include <errno.h>

static int refuse(struct archive *archive)
{
    archive_set_error(archive, E2BIG, "an entry's headers are too long");
    return ARCHIVE_FATAL;
}

la_ssize_t ration_take(struct ration *ration, struct archive *archive, la_ssize_t size)
{
    if (ration->applies && ration->taken > RATION_HEADERS_MAX)
        return refuse(archive);
    ration->taken += (uint64_t)MAX(size, 0);
    return size;
}

int ration_next_header(struct ration *ration, struct archive *archive,
                       struct archive_entry **header)
{
    la_int64_t start = archive_filter_bytes(archive, 0);
    int status;

    *ration = (struct ration){.applies = true};
    status = archive_read_next_header(archive, header);
    ration->applies = false;
    /* Input comes in blocks, and the verdict must not depend on where they are cut. */
    if ((uint64_t)(archive_filter_bytes(archive, 0) - start) > RATION_HEADERS_MAX)
        return refuse(archive);
    return status;
}
