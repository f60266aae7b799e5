/*
 * A user of libhutch that outlives its release. Rubbish follows each struct that it passes, where a
 * later library would look for newer fields.
 */
#include <hutch/hutch.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define RUBBISH_SIZE 64

#define before_rubbish(type, ...) ((const type *)pad(&(type){__VA_ARGS__}, sizeof(type)))

static const void *pad(const void *value, size_t size)
{
    static _Alignas(max_align_t) char room[4][1024];
    static size_t used;
    char *copy = room[used++];

    memset(copy + size, 1, RUBBISH_SIZE);
    return memcpy(copy, value, size);
}

int main(void)
{
    struct hutch *hutch = hutch_new();
    const struct hutch_tier *tiers[] = {
        before_rubbish(struct hutch_tier, .every_ms = 3600000, .keep = 2),
        before_rubbish(struct hutch_tier, .every_ms = 7200000, .keep = 3),
    };
    const struct hutch_sandbox_create_params *create = before_rubbish(
        struct hutch_sandbox_create_params, .ephemeral = true, .checkpoints = {tiers, 2},
        .idle = before_rubbish(struct hutch_idle, .pause_ms = 900000));
    const struct hutch_sandbox *sandbox = NULL;

    if (hutch_connect(hutch, NULL) == 0 && hutch_sandbox_create(hutch, create, &sandbox) == 0)
        printf("%u %u %u\n", (unsigned)sandbox->idle->pause_ms, sandbox->checkpoints.items[0]->keep,
               sandbox->checkpoints.items[1]->keep);
    else
        printf("%s\n", hutch_code_name(hutch_last_error(hutch)->code));
    hutch_free(sandbox);
    return hutch_close(hutch);
}
