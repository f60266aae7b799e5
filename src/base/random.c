#include "base/random.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/random.h>

void random_fill(void *data, size_t size)
{
    for (size_t filled = 0; filled < size;) {
        /* The same generator as ever; the flag only skips the wait for its first seed. */
        ssize_t got = getrandom((char *)data + filled, size - filled, GRND_INSECURE);

        if (got > 0)
            filled += (size_t)got;
        else if (errno != EINTR)
            abort();
    }
}

void random_id(char id[ID_SIZE])
{
    uint64_t bits;

    random_fill(&bits, sizeof bits);
    snprintf(id, ID_SIZE, "%016" PRIx64, bits);
}

const char *id_keep(char room[ID_SIZE], const char *id)
{
    if (id && id != room)
        snprintf(room, ID_SIZE, "%s", id);
    return id ? room : NULL;
}
