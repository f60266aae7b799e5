/* Whether a configuration that reads well also fits this host. */
#include "daemon/config.h"

#include <sys/stat.h>

/* Root will be able to look where the caller cannot. */
static int excuse(int result, struct error *err)
{
    if (result == 0 || err->errnum != EACCES || geteuid() == 0)
        return result;
    log_warn("not checked", "error", err->message);
    return 0;
}

static int check_path(const char *setting, const char *path, bool folder, struct error *err)
{
    struct stat status;

    if (!path)
        return 0;
    if (stat(path, &status) < 0)
        return excuse(error_path(err, "%s: cannot use %s", setting, path), err);
    if (S_ISDIR(status.st_mode) != folder)
        return error_set(err, HUTCH_ERR_INVALID_ARGUMENT, "%s: %s is %s folder", setting, path,
                         folder ? "not a" : "a");
    return 0;
}

/* For what the daemon can start without. */
static void doubt_path(const char *setting, const char *path, bool folder)
{
    struct error err;

    if (check_path(setting, path, folder, &err) < 0)
        log_warn("doubtful setting", "error", err.message);
}

static int check_socket(const struct config *config, struct error *err)
{
    struct stat status;

    if (config->socket && lstat(config->socket, &status) == 0 && !S_ISSOCK(status.st_mode))
        return error_set(err, HUTCH_ERR_ALREADY_EXISTS,
                         "daemon.socket: %s exists, and is not a socket", config->socket);
    return 0;
}

int config_check(const struct config *config, struct error *err)
{
    const struct settings *settings = &config->settings;
    const char *key_file = settings->secrets.memory_only ? NULL : settings->secrets.key_file;

    if (vmm_check_settings(&settings->vmm, err) < 0)
        return error_wrap(err, "vmm.backend");
    doubt_path("vmm.firecracker", settings->vmm.firecracker, true);
    doubt_path("archives.trusted_keys", settings->archives.trusted_keys, false);
    if (check_socket(config, err) < 0 ||
        excuse(egress_check_settings(&settings->network, err), err) < 0 ||
        check_path("secrets.key_file", key_file, false, err) < 0)
        return -1;
    return check_path("daemon.state_dir", settings->state_dir, true, err);
}
