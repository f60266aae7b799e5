#include "fuzz.h"

#include "base/fs.h"

#include <fcntl.h>

struct error failure;
const char *fuzz_scratch;

void fail_with(const char *text, const char *file, int line)
{
    fprintf(stderr, "%s:%d: failed: %s\n", file, line, text);
    abort();
}

fuzz_fn *fuzz_find(const char *name)
{
#define TARGET_ROW(name) {#name, fuzz_##name},
    static const struct {
        const char *name;
        fuzz_fn *run;
    } targets[] = {TARGETS(TARGET_ROW)};

    for (size_t i = 0; i < ARRAY_SIZE(targets); i++) {
        if (text_equal(name, targets[i].name))
            return targets[i].run;
    }
    fprintf(stderr, "there is no fuzz target '%s'\n", name);
    exit(2);
}

void fuzz_clear(void)
{
    assert_ok(fs_remove(fuzz_scratch, &failure));
    assert_ok(fs_make_dirs(fuzz_scratch, 0700, &failure));
}

void fuzz_write(const char *path, const void *data, size_t size)
{
    auto_close int fd = open(path, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);

    require(fd >= 0);
    assert_ok(fs_write_all(fd, data, size, &failure));
}

struct input input_take(struct input *input, size_t size)
{
    struct input taken = {input->data, MIN(size, input->size)};

    input->data += taken.size;
    input->size -= taken.size;
    return taken;
}

uint8_t input_byte(struct input *input)
{
    return input->size > 0 ? *input_take(input, 1).data : 0;
}

struct input input_until(struct input *input, const char *separator)
{
    const uint8_t *end = memmem(input->data, input->size, separator, strlen(separator));
    struct input taken = input_take(input, end ? (size_t)(end - input->data) : input->size);

    input_take(input, strlen(separator));
    return taken;
}

char *input_text(struct input input)
{
    return mem_check(strndup((const char *)input.data, input.size));
}

uint8_t *input_copy(struct input input)
{
    return memcpy(mem_zalloc(input.size), input.data, input.size);
}

struct cuts input_cuts(struct input *input)
{
    struct cuts cuts = {0};

    for (size_t i = 0; i < ARRAY_SIZE(cuts.sizes); i++)
        cuts.sizes[i] = input_byte(input);
    return cuts;
}

size_t cuts_next(struct cuts *cuts)
{
    size_t size = cuts->sizes[cuts->turn++ % ARRAY_SIZE(cuts->sizes)];

    return size == 0 ? SIZE_MAX : size < 128 ? size : (size - 127) * 128;
}
