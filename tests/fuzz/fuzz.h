/*
 * What the fuzz targets share. fuzz_NAME.c defines fuzz_NAME(), which is given one input, aborts if
 * an invariant is broken, and returns whether the parser accepted it. seeds/NAME.py has its seeds.
 *
 * Lengths, checksums and signatures would stop nearly every mutation at the door. So an input is
 * mostly a script, in parts, from which the target makes the bytes; and it can pass raw ones too.
 */
#pragma once

#include "../unit/unit.h"

#include "base/mem.h"
#include "base/text.h"
#include "rpc/type.h"

#define TARGETS(X)                                                                                 \
    X(rpc)                                                                                         \
    X(link) X(dns) X(hello) X(http) X(rules) X(manifests) X(archives) X(text) X(gateway) X(mcp)

struct input {
    const uint8_t *data;
    size_t size;
};

typedef bool fuzz_fn(struct input input);

#define DECLARE_TARGET(name) fuzz_fn fuzz_##name;
TARGETS(DECLARE_TARGET)

/* Exits if there is none of that name. */
fuzz_fn *fuzz_find(const char *name);

/* A folder of this process's own. fuzz_clear() empties it. */
extern const char *fuzz_scratch;
void fuzz_clear(void);
void fuzz_write(const char *path, const void *data, size_t size);

/* These take from the front. An input that has run out gives zeros and empty parts. */
uint8_t input_byte(struct input *input);
struct input input_take(struct input *input, size_t size);
struct input input_until(struct input *input, const char *separator);

#define input_part(input) input_until(input, "<|>")
#define input_line(input) input_until(input, "\n")

/* Copies for free(), with no byte to spare, so that ASan sees a read past the end. */
char *input_text(struct input input);
uint8_t *input_copy(struct input input);

static inline struct input input_of(const struct buf *buf)
{
    return (struct input){buf->data ?: (const uint8_t *)"", buf->size};
}

static inline bool input_has(struct input input, const char *text)
{
    return memmem(input.data, input.size, text, strlen(text)) != NULL;
}

static inline bool input_equal(struct input a, struct input b)
{
    return a.size == b.size && memcmp(a.data, b.data, a.size) == 0;
}

#define require_same(a, b) require(input_equal(input_of(a), input_of(b)))

/* The sizes in which bytes arrive, in rotation. A zeroed one lets them all come at once. */
struct cuts {
    uint8_t sizes[4];
    unsigned turn;
};

struct cuts input_cuts(struct input *input);
size_t cuts_next(struct cuts *cuts);

/* Fails unless a decoded value is within its type's limits, and survives being encoded. */
void require_sound(const struct rpc_type *type, const void *value);

/* The unpacker frees nothing. sweep_end() frees what has been allocated since sweep_begin(). */
void sweep_begin(void);
void sweep_end(void);
