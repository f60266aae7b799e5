#include "base/faults.h"

#include <fcntl.h>
#include <stdatomic.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>

static struct {
    _Atomic uint32_t action;
    _Atomic int32_t countdown;
    char step[56];
    _Atomic uint32_t struck;
    char only[56];
} * board;

int faults_open(const char *path, struct error *err)
{
    auto_close int fd = open(path, O_RDWR | O_CLOEXEC);
    void *mapped = fd < 0 || ftruncate(fd, sizeof *board) < 0
                       ? MAP_FAILED
                       : mmap(NULL, sizeof *board, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);

    if (mapped == MAP_FAILED)
        return error_sys(err, "cannot map %s", path);
    board = mapped;
    return 0;
}

enum fault faults_strike(const char *step, bool can_fail)
{
    enum fault action = board ? board->action : FAULT_NONE;

    if (action == FAULT_NONE || (action == FAULT_FAIL && !can_fail) ||
        (board->only[0] && strncmp(board->only, step, sizeof board->only) != 0) ||
        --board->countdown != 0)
        return FAULT_NONE;
    snprintf(board->step, sizeof board->step, "%s", step);
    board->struck = true;
    return action;
}

bool faults_are_stalling(void)
{
    return board->action == FAULT_STALL;
}
