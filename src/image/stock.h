/* The images that set-up can make from Debian's packages. These calls block, and show progress. */
#pragma once

#include "base/error.h"

#include <stdbool.h>

#define STOCK_COUNT 2

struct stock {
    const char *name;
    unsigned room_mib; /* the free disk space that making it takes */
    bool timeless;     /* nothing in it depends on file times, so they are left out */
    /* Makes the folder `root` and the files in it. It may use `scratch` as it likes. */
    int (*fill)(const char *root, const char *scratch, struct error *err);
};

/* Ends with an entry that has no name. */
extern const struct stock stock_images[STOCK_COUNT + 1];

/* Returns NULL, with an error that names them all, if there is no such stock image. */
const struct stock *stock_find(const char *name, struct error *err);

/* `scratch` is an empty folder on the state folder's file system, which the caller clears. */
int stock_make(const struct stock *stock, const char *state_dir, const char *scratch,
               struct error *err);

/* Points the image's name at a finished root, which is on the state folder's file system. */
int stock_adopt(const struct stock *stock, const char *state_dir, const char *file,
                struct error *err);

int stock_fill_busybox(const char *root, const char *scratch, struct error *err);
int stock_fill_debian(const char *root, const char *scratch, struct error *err);
