/* Randomness from the kernel. It never blocks, even early in a guest's boot. */
#pragma once

#include <stddef.h>

#define ID_LENGTH 16
#define ID_SIZE (ID_LENGTH + 1)

void random_fill(void *data, size_t size);

/* A fresh identifier: lowercase hexadecimal, safe in a path, a host name or a URL. */
void random_id(char id[ID_SIZE]);

/* Copies an identifier into `room` and returns that, or returns NULL if `id` is NULL. */
const char *id_keep(char room[ID_SIZE], const char *id);
