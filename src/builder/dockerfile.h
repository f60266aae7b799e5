/* From the text of a Dockerfile to its instructions, whatever they may mean. */
#pragma once

#include "builder/words.h"

#define DOCKERFILE_SIZE_MAX MiB
#define DOCKERFILE_INSTRUCTIONS_MAX 1024

struct instruction {
    unsigned line;              /* its first */
    const char *text;           /* all of it, to show: one line, with single spaces */
    const char *keyword;        /* in capitals */
    struct hutch_strings flags; /* as written, such as --chown=$USER */
    const char *rest;
};

struct dockerfile {
    char escape;
    struct instruction *instructions;
    size_t count;
};

/* The result is in the arena. An error starts with "line N". */
int dockerfile_parse(struct arena *arena, const void *data, size_t size, struct dockerfile *file,
                     struct error *err);
