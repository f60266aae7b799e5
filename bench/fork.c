/* Runs in a guest. Prints the nanoseconds that each of COUNT forks, execs and waits takes. */
#include "base/clock.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

int main(int argc, char **argv)
{
    useconds_t rest_us;

    if (argc < 4) {
        fputs("usage: bench-fork COUNT REST_US PROGRAM [ARG]...\n", stderr);
        return 2;
    }
    rest_us = (useconds_t)strtoul(argv[2], NULL, 10);
    for (long left = strtol(argv[1], NULL, 10); left > 0; left--) {
        uint64_t start_ns;
        pid_t pid;
        int status;

        if (rest_us)
            usleep(rest_us);
        start_ns = clock_read_ns(CLOCK_MONOTONIC);
        pid = fork();
        if (pid == 0) {
            execvp(argv[3], argv + 3);
            _exit(127);
        }
        if (pid < 0 || waitpid(pid, &status, 0) < 0 || status != 0) {
            fprintf(stderr, "bench-fork: %s failed\n", argv[3]);
            return 1;
        }
        printf("%" PRIu64 "\n", clock_read_ns(CLOCK_MONOTONIC) - start_ns);
    }
    return 0;
}
