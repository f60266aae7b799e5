#include "daemon/listing.h"

#include "base/text.h"
#include "base/units.h"

int listing_read_cursor(struct rpc_call *call, const char *cursor, uint64_t *order)
{
    if (units_count(cursor ?: "0", 0, UINT64_MAX, order, &(struct error){0}) == 0)
        return 0;
    rpc_refuse(call, HUTCH_ERR_INVALID_ARGUMENT, "'%s' is not a cursor from %s", cursor,
               call->method->name);
    return -1;
}

static bool has_label(struct hutch_pairs labels, const struct hutch_pair *wanted)
{
    for (size_t i = 0; i < labels.count; i++) {
        if (text_equal(labels.items[i].key, wanted->key))
            return text_equal(labels.items[i].value, wanted->value);
    }
    return false;
}

bool listing_has_labels(struct hutch_pairs labels, struct hutch_pairs wanted)
{
    for (size_t i = 0; i < wanted.count; i++) {
        if (!has_label(labels, &wanted.items[i]))
            return false;
    }
    return true;
}
