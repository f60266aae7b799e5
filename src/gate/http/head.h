/* The head of a message, or its trailers, in no particular version of HTTP. A zeroed one is empty.
 */
#pragma once

#include "base/buf.h"

#include <stdbool.h>

#define HEAD_SIZE_MAX (64 * KiB)
#define HEAD_FIELDS_MAX 256

/* Bits, so that a set of them is one number. */
enum field_kind {
    FIELD_PLAIN = 1 << 0,
    FIELD_HEAD_ONLY = 1 << 1, /* passes, but not as a trailer */
    FIELD_COOKIE = 1 << 2,
    FIELD_EXPECT = 1 << 3,
    FIELD_HOST = 1 << 4,
    FIELD_LENGTH = 1 << 5,
    FIELD_CODING = 1 << 6, /* Transfer-Encoding */
    FIELD_CONNECTION = 1 << 7,
    FIELD_UPGRADE = 1 << 8,
    FIELD_TE = 1 << 9,
    FIELD_HOP = 1 << 10,     /* the others that concern one connection */
    FIELD_ROUTING = 1 << 11, /* may send a request to another host, path or method */
    FIELD_ALT_SVC = 1 << 12,
};

/* A string among a head's text. It stays valid as the text grows, which a pointer would not. */
struct span {
    uint32_t at, size;
};

struct field {
    struct span name, value;
    enum field_kind kind;
};

struct head {
    struct buf text;
    struct field *fields;
    size_t count, capacity;

    struct span method, scheme, authority, target; /* of a request */
    unsigned status;                               /* of a response */
    struct span reason;
    int64_t length; /* of the body, once head_check() has run; -1 if it does not say */

    /* The first thing found wrong with it, and the status that a request would get for that. */
    const char *fault;
    unsigned fault_status;
};

#define head_each(field, head)                                                                     \
    for (struct field *field = (head)->fields; field && field < (head)->fields + (head)->count;    \
         field++)

void head_fini(struct head *head);

/* Replaces `to`, and leaves `from` empty. */
void head_move(struct head *to, struct head *from);

/* Terminated, and valid until the head next grows. */
static inline const char *head_text(const struct head *head, struct span span)
{
    return span.size ? (const char *)head->text.data + span.at : "";
}

/* Copies `text`, which must not be the head's own. */
struct span head_store(struct head *head, const void *text, size_t size);

/* Adds to a span, which is either empty or the last that was stored. */
void head_extend(struct head *head, struct span *span, const void *text, size_t size);

/* Drops the blanks around the value. One field too many is a fault. */
void head_add_stored(struct head *head, struct span name, struct span value);
void head_add(struct head *head, const char *name, const char *value);
void head_set(struct head *head, struct field *field, const char *value);

struct field *head_find(const struct head *head, unsigned kinds);
size_t head_count(const struct head *head, unsigned kinds);
void head_strip(struct head *head, unsigned kinds);

/* Whether a field of those kinds has `token` in its comma-separated value, in any case. */
bool head_lists(const struct head *head, unsigned kinds, const char *token);

/* Records a fault, unless it has one. `reason` is a literal. Returns false. */
bool head_reject(struct head *head, unsigned status, const char *reason);

/* Checks the bytes of every field, and that the body has only one possible end. Sets `length`. */
bool head_check(struct head *head);
