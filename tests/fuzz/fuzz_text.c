/*
 *     'd' DOCKERFILE
 *     'i' DOCKERIGNORE PART...    each part is a path to match
 *     'r' REFERENCE               of an image
 *     'u' QUANTITY                a size, a time, a count or a ratio
 *     'e' BYTES                   to be escaped and repaired
 */
#include "fuzz.h"

#include "base/units.h"
#include "builder/ignore.h"
#include "builder/script.h"
#include "image/reference.h"

#include <math.h>

static void require_plain_path(const char *path)
{
    auto_free char *closed = mem_printf("%s/", path[1] ? path : "");

    require(path[0] == '/' && !strstr(closed, "/../") && !strstr(closed, "/./"));
    require(!strstr(closed, "//"));
}

static bool read_dockerfile(struct input input)
{
    static const struct hutch_pair args[] = {{"GIVEN", "given"}}, env[] = {{"BASE", "base"}};
    static const struct hutch_image_config base = {.env = {env, 1}};
    auto_free uint8_t *text = input_copy(input);
    auto_arena struct arena arena = {0};
    struct script script;

    if (script_begin(&script, &arena, text, input.size, (struct hutch_pairs){args, 1}, &failure) ||
        script_finish(&script, &base, &failure)) {
        require(failure.code && failure.code != HUTCH_ERR_INTERNAL);
        return false;
    }
    require(script.base && script.count <= DOCKERFILE_INSTRUCTIONS_MAX);
    for (size_t i = 0; i < script.count; i++) {
        require_plain_path(script.actions[i].path);
        require(!strchr(script.actions[i].instruction->text, '\n'));
    }
    for (size_t i = 0; i < script.config.env.count; i++)
        require(script.config.env.items[i].key[0] && !strchr(script.config.env.items[i].key, '='));
    return true;
}

static bool read_ignore(struct input input)
{
    struct input rules = input_part(&input);
    auto_free uint8_t *text = input_copy(rules);
    auto_with(ignore_fini) struct ignore ignore = {0};
    auto_arena struct arena arena = {0};

    if (ignore_parse(&ignore, text, rules.size, &failure) < 0)
        return false;
    while (input.size > 0) {
        const char *path =
            words_path(&arena, "/", arena_keep(&arena, input_text(input_part(&input))));

        require_plain_path(path);
        /* A folder that is passed over must hold nothing that is wanted. */
        for (const char *slash = path; (slash = strchr(slash + 1, '/'));) {
            if (ignore_excludes_all(&ignore,
                                    arena_printf(&arena, "%.*s", (int)(slash - path), path)))
                require(ignore_excludes(&ignore, path));
        }
    }
    return true;
}

static bool read_reference(const char *text)
{
    struct reference reference, again;

    if (reference_parse_name(text, &reference, &failure) < 0)
        return false;
    require(!strpbrk(reference.name, " \r\n?#%\\") && !strstr(reference.name, "/../"));
    assert_ok(reference_parse_name(reference.name, &again, &failure));
    require(text_equal(reference.name, again.name) && reference_equal(text, reference.name));
    require(text_equal(reference.repository, again.repository));
    require(text_equal(reference.digest, again.digest) && text_starts(text, reference.repository));
    return true;
}

static bool read_quantity(const char *text)
{
    uint64_t count, ms, ms_again;
    uint32_t mib, mib_again;
    char spelled[32];
    unsigned ways = 0;
    double ratio;

    if (units_count(text, 1, UINT32_MAX, &count, &failure) == 0 && ++ways)
        require(count >= 1 && count <= UINT32_MAX && count == strtoull(text, NULL, 10));
    if (units_ratio(text, &ratio, &failure) == 0 && ++ways)
        require(ratio > 0 && isfinite(ratio));
    if (units_mib(text, &mib, &failure) == 0 && ++ways) {
        snprintf(spelled, sizeof spelled, "%uMiB", mib);
        require(units_mib(spelled, &mib_again, &failure) == 0 && mib_again == mib);
    }
    if (units_ms(text, &ms, &failure) == 0 && ++ways) {
        snprintf(spelled, sizeof spelled, "%jums", ms);
        require(units_ms(spelled, &ms_again, &failure) == 0 && ms_again == ms);
    }
    require(ways == 0 || !strchr(text, '-'));
    return ways > 0;
}

static bool escape(struct input input, char *text)
{
    auto_free uint8_t *data = input_copy(input);
    auto_buf struct buf escaped = {0};

    text_escape(&escaped, data, input.size, "", "\"");
    require(text_is_utf8(escaped.data, escaped.size));
    for (size_t i = 0; i < escaped.size; i++)
        require(escaped.data[i] >= ' ' && escaped.data[i] != 0x7f);
    text_repair(text);
    require(text_is_utf8(text, strlen(text)));
    return text_is_utf8(data, input.size);
}

bool fuzz_text(struct input input)
{
    uint8_t mode = input_byte(&input);
    auto_free char *text = input_text(input);

    switch (mode) {
    case 'i':
        return read_ignore(input);
    case 'r':
        return read_reference(text);
    case 'u':
        return read_quantity(text);
    case 'e':
        return escape(input, text);
    default:
        return read_dockerfile(input);
    }
}
