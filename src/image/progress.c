#include "image/progress.h"

#include "base/clock.h"
#include "base/text.h"

#include <stdarg.h>
#include <stdio.h>

bool progress_silenced;

__attribute__((format(printf, 2, 0))) static void say(const char *indent, const char *format,
                                                      va_list args)
{
    static uint64_t start_us;
    auto_buf struct buf line = {0};
    char text[1024];

    if (progress_silenced)
        return;
    start_us = start_us ?: clock_steady_us();
    vsnprintf(text, sizeof text, format, args);
    text_escape(&line, text, strlen(text), "\t", "");
    fprintf(stderr, "[%3u s] %s%s\n", (unsigned)((clock_steady_us() - start_us) / 1000000), indent,
            buf_text(&line));
}

void progress_step(const char *format, ...)
{
    va_list args;

    va_start(args, format);
    say("", format, args);
    va_end(args);
}

void progress_detail(const char *format, ...)
{
    va_list args;

    va_start(args, format);
    say("  ", format, args);
    va_end(args);
}
