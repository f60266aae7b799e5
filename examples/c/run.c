/*
 * Runs a command in a new sandbox, prints its output as it comes, and exits as it did.
 * It acts for the tenant in $HUTCH_TENANT, if that is set.
 *
 *     cc run.c -o run $(pkg-config --cflags --libs hutch)
 *     ./run uname -a
 */
#include <hutch/hutch.h>
#include <stdio.h>
#include <stdlib.h>

static void print(void *file, uint64_t offset, const void *data, size_t size)
{
    (void)offset;
    fwrite(data, 1, size, file);
    fflush(file);
}

static int open_connection(struct hutch *hutch)
{
    struct hutch_connection_assume_params assume = {.tenant = getenv("HUTCH_TENANT")};

    if (hutch_connect(hutch, NULL) < 0)
        return -1;
    return assume.tenant && *assume.tenant ? hutch_connection_assume(hutch, &assume, NULL) : 0;
}

int main(int argc, char **argv)
{
    struct hutch *hutch = hutch_new();
    struct hutch_sandbox_create_params create = {.ephemeral = true};
    struct hutch_process_run_params run = {.argv = {(const char **)argv + 1, (size_t)argc - 1}};
    const struct hutch_sandbox *sandbox = NULL;
    const struct hutch_outcome *outcome = NULL;
    int status = 125;

    if (open_connection(hutch) == 0 && hutch_sandbox_create(hutch, &create, &sandbox) == 0) {
        run.sandbox = sandbox->id;
        run.stdout_stream = hutch_download_open(hutch, print, stdout);
        run.stderr_stream = hutch_download_open(hutch, print, stderr);
        hutch_process_run(hutch, &run, &outcome);
    }
    if (outcome)
        status = (int)outcome->exit_code;
    else
        fprintf(stderr, "run: %s\n", hutch_last_error(hutch)->message);

    hutch_free(outcome);
    hutch_free(sandbox);
    hutch_close(hutch); /* An ephemeral sandbox ends with its connection. */
    return status;
}
