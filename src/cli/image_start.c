/* The flags that give an image a start command. */
#include "cli/image.h"

#include "base/mem.h"
#include "builder/words.h"

#define START_TIMEOUT_MAX_MS 3600000

static struct hutch_strings read_command(struct arena *arena, const char *text)
{
    return text ? words_command(arena, words_default_shell, text) : (struct hutch_strings){0};
}

const struct hutch_image_start *cli_image_start(const struct cli *cli, struct arena *arena,
                                                const struct start_flags *flags)
{
    struct hutch_image_start *start;

    if (!flags->command && !flags->ready && !flags->timeout_ms)
        return NULL;
    start = arena_keep(arena, mem_new(struct hutch_image_start));
    *start = (struct hutch_image_start){read_command(arena, flags->command),
                                        read_command(arena, flags->ready), flags->timeout_ms};
    if (start->command.count == 0)
        flags_refuse(cli, "expected --start, with a command");
    if (start->timeout_ms > START_TIMEOUT_MAX_MS)
        flags_refuse(cli, "--start-timeout may be an hour at most");
    return start;
}
