#include "vmm/firecracker_find.h"

#include "base/fs.h"
#include "base/spawn.h"
#include "base/text.h"

#include <stdio.h>

#define VERSION_TIMEOUT_MS 60000
#define VERSION_SIZE 64
#define RELEASE(major, minor, patch) (((major)*1000ULL + (minor)) * 1000 + (patch))

static const struct {
    uint64_t before;
    const char *fault;
} faults[] = {
    {RELEASE(1, 15, 0), "it corrupts the snapshots of guests that have over 3 GiB of memory"},
    {RELEASE(1, 16, 0), "its vsock connections can break just after a restore"},
    {RELEASE(1, 17, 0), "its vsock connections hang after a pause and a resume"},
};

/* With no folder, looks in PATH. */
static int locate(const char *folder, const char *name, char path[PATH_MAX], struct error *err)
{
    char found[PATH_MAX];

    if (spawn_find(folder ? fs_path("%s/%s", folder, name) : name, found, err) < 0)
        return -1;
    return realpath(found, path) ? 0 : error_path(err, "cannot resolve %s", found);
}

/* Both programs begin with a line such as "Firecracker v1.17.0". */
static int ask_version(const char *program, char version[VERSION_SIZE], struct error *err)
{
    auto_buf struct buf banner = {0};

    if (spawn_run(&(struct spawn){.argv = (const char *[]){program, "--version", NULL}},
                  VERSION_TIMEOUT_MS, &banner, err) < 0)
        return -1;
    if (sscanf(buf_text(&banner), "%*s v%63[!-~]", version) != 1)
        return error_set(err, HUTCH_ERR_INVALID_STATE, "%s does not tell its version", program);
    return 0;
}

/* A suffix, as in 1.17.0-dev, counts for nothing. */
static int judge(const char *version, struct error *err)
{
    const char *rest = version;
    uint64_t release = 0;

    for (int part = 0; part < 3; part++) {
        size_t digits = strspn(rest, "0123456789");

        if (digits < 1 || digits > 3 || (part < 2 && rest[digits] != '.'))
            return error_set(err, HUTCH_ERR_INVALID_STATE, "'%s' is not a version of Firecracker",
                             version);
        release = release * 1000 + strtoul(rest, NULL, 10);
        rest += digits + 1;
    }
    for (size_t i = 0; i < ARRAY_SIZE(faults); i++) {
        if (release < faults[i].before)
            return error_set(err, HUTCH_ERR_INVALID_STATE,
                             "Firecracker %s is refused, since %s; install 1.17 or later", version,
                             faults[i].fault);
    }
    return 0;
}

int firecracker_find(struct vmm_host *host, struct error *err)
{
    const char *installed = fs_path("%s/firecracker", host->state_dir);
    const char *folder =
        host->settings->firecracker ?: (access(installed, F_OK) == 0 ? installed : NULL);
    char jailer_version[VERSION_SIZE];

    if (locate(folder, "firecracker", host->program, err) < 0 ||
        locate(folder, "jailer", host->program_jailer, err) < 0 ||
        ask_version(host->program, host->version, err) < 0 || judge(host->version, err) < 0 ||
        ask_version(host->program_jailer, jailer_version, err) < 0)
        return -1;
    if (!text_equal(host->version, jailer_version))
        return error_set(err, HUTCH_ERR_INVALID_STATE,
                         "Firecracker is %s but its jailer is %s; take both from one release",
                         host->version, jailer_version);
    return 0;
}
