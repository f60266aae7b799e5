/*
 * Times commands through libhutch: bench-libhutch SOCKET SANDBOX [TENANT]. For each line of input
 * it rests, runs `true`, and prints the nanoseconds that took. A line is the rest in microseconds,
 * and then 1 to give the command an id and stream its output, as `hutch exec` does, or else 0.
 */
#include <hutch/hutch.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

static long long now_ns(void)
{
    struct timespec now;

    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000000000LL + now.tv_nsec;
}

static void discard(void *arg, uint64_t offset, const void *data, size_t size)
{
}

static bool run_true(struct hutch *hutch, const char *sandbox, bool followed)
{
    struct hutch_process_run_params run = {.sandbox = sandbox,
                                           .argv = {(const char *[]){"true"}, 1}};
    const struct hutch_outcome *outcome = NULL;
    char id[32];
    bool ok;

    if (followed) {
        snprintf(id, sizeof id, "%016llx", now_ns());
        run.process = id;
        run.stdout_stream = hutch_download_open(hutch, discard, NULL);
        run.stderr_stream = hutch_download_open(hutch, discard, NULL);
    }
    ok = hutch_process_run(hutch, &run, &outcome) == 0 && outcome->exit_code == 0;
    hutch_free(outcome);
    return ok;
}

int main(int argc, char **argv)
{
    struct hutch *hutch = hutch_new();
    bool ok = argc >= 3 && hutch_connect(hutch, argv[1]) == 0;

    if (ok && argc > 3)
        ok = !hutch_connection_assume(hutch, &(struct hutch_connection_assume_params){argv[3]},
                                      NULL);

    for (char line[64], *rest; ok && fgets(line, sizeof line, stdin);) {
        useconds_t rest_us = (useconds_t)strtoul(line, &rest, 10);
        bool followed = strtoul(rest, NULL, 10) != 0;
        long long start_ns;

        usleep(rest_us);
        start_ns = now_ns();
        ok = run_true(hutch, argv[2], followed);
        if (ok)
            printf("%lld\n", now_ns() - start_ns);
        fflush(stdout);
    }
    if (!ok)
        fprintf(stderr, "bench-libhutch: failed: %s\n", hutch_last_error(hutch)->message);
    hutch_close(hutch);
    return !ok;
}
