/* A guest's bytes as text for a model, and the other way. */
#pragma once

#include "base/buf.h"
#include "base/error.h"

#include <hutch/types.h>
#include <jansson.h>

/* The start and the end of an output of any length. Set `room`, and zero the rest. */
struct excerpt {
    size_t room; /* for each of the two */
    struct buf head, tail;
    uint64_t size;
};

/* A hutch_data_fn, whose `arg` is the excerpt. */
void excerpt_add(void *arg, uint64_t offset, const void *data, size_t size);

/* Appends at most `budget` bytes of it, which is at most `room`, and a note of any gap. */
void excerpt_show(const struct excerpt *excerpt, size_t budget, struct buf *out);
void excerpt_fini(struct excerpt *excerpt);

/* How many of the bytes are left without a last character that has been cut short. */
size_t content_whole(const uint8_t *data, size_t size);

/* Whether content_string() would leave them as they are. */
bool content_is_text(const void *data, size_t size);

/* Has '?' for NUL, and for each byte that is not UTF-8. */
json_t *content_string(const void *data, size_t size);

/* The text of a JSON string that has no NUL, or else NULL. */
const char *content_text_of(const json_t *value);
