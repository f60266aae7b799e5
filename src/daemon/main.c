/* hutchd: takes the state folder, serves until it is told to stop, and lets go. */
#include "base/faults.h"
#include "base/fs.h"
#include "daemon/notify.h"
#include "daemon/operations.h"
#include "image/catalog.h"
#include "image/volume.h"
#include "rpc/encode.h"
#include "store/ballast.h"

#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <sys/file.h>
#include <sys/resource.h>
#include <sys/stat.h>

/* Only from --probe, so that set-up can tell this from a probe that failed. */
#define STATUS_FOLDER_IN_USE 2

/* Makes the path absolute, mounts its store, and returns a descriptor that holds the lock, or -1.
 */
static int lock_state_dir(char **path, struct error *err)
{
    char *absolute = realpath(*path, NULL);
    auto_close int volume = -1, fd = -1;

    if (!absolute && errno == ENOENT)
        return error_set(err, HUTCH_ERR_NOT_FOUND,
                         "there is no %s; run 'hutch setup --state-dir %s'", *path, *path);
    if (!absolute)
        return error_sys(err, "cannot use %s", *path);
    free(*path);
    *path = absolute;

    volume = volume_lock(absolute, err);
    if (volume < 0 || volume_mount(absolute, err) < 0)
        return -1;
    fd = open(fs_path("%s/hutchd.lock", absolute), O_RDWR | O_CREAT | O_CLOEXEC, 0600);
    if (fd < 0)
        return error_sys(err, "cannot use %s", absolute);
    if (flock(fd, LOCK_EX | LOCK_NB) < 0)
        return error_set(err, HUTCH_ERR_ALREADY_EXISTS, "another hutchd is using %s", absolute);
    return take_fd(&fd);
}

static void prepare_process(void)
{
    struct rlimit files;

    umask(022);
    signal(SIGPIPE, SIG_IGN);
    /* Were it ignored, as a parent may leave it, no VMM's exit status could be read. */
    signal(SIGCHLD, SIG_DFL);
    if (getrlimit(RLIMIT_NOFILE, &files) == 0) {
        files.rlim_cur = files.rlim_max;
        setrlimit(RLIMIT_NOFILE, &files);
    }
}

/* What the signals have asked for, and who acts on it. */
struct daemon {
    struct ev_loop *loop;
    const struct flags *flags;
    struct config *config;
    struct operations *operations; /* while it serves */
    bool stopping, reload_wanted;
};

static void on_signal(struct ev_loop *loop, ev_signal *watcher, int events)
{
    struct daemon *daemon = watcher->data;

    if (watcher->signum != SIGHUP) {
        daemon->stopping = true;
        ev_break(loop, EVBREAK_ONE);
    } else if (daemon->operations) {
        reload_request(&daemon->operations->reload, NULL);
    } else {
        daemon->reload_wanted = true;
    }
}

static void serve_until_stopped(struct daemon *daemon, struct operations *operations,
                                struct host *host)
{
    struct server *server = operations->server;

    catalog_collect(host->settings->state_dir);
    server_start(server, host);
    log_info("ready", "version", PACKAGE_VERSION, "socket", server->path, "backend", host->vmm.name,
             "isolation", rpc_enum_name(&rpc_enum_isolation, host->vmm.isolation));
    operations_start(operations);
    if (daemon->reload_wanted)
        reload_request(&operations->reload, NULL);

    daemon->operations = operations;
    while (!daemon->stopping)
        ev_run(daemon->loop, 0);
    daemon->operations = NULL;

    log_info("stopping");
    server_stop(server);
    operations_stop(operations);
    host_stop(host, daemon->config->keep_on_exit);
    host_settle(host);
}

static int serve(struct daemon *daemon, struct error *err)
{
    const struct settings *settings = &daemon->config->settings;
    const char *faults = getenv("HUTCH_FAULTS");
    struct operations *operations = NULL;
    struct host *host = NULL;
    struct server server;

    if (faults && faults_open(faults, err) < 0)
        return -1;
    ballast_make_way(fs_path("%s/" STORE_FILE, settings->state_dir));
    if (server_init(&server, daemon->loop, daemon->config, err) == 0)
        operations = operations_new(&server, daemon->config, daemon->flags, err);
    if (operations)
        host = host_open(daemon->loop, settings, err);
    if (host)
        serve_until_stopped(daemon, operations, host);
    server_fini(&server);
    operations_free(operations);
    if (!host)
        return -1;
    host_free(host);
    return 0;
}

static int report_probe(struct ev_loop *loop, const struct config *config, struct error *err)
{
    struct host *host = host_probe(loop, &config->settings, err);

    if (!host)
        return -1;
    printf("%s %s\n", host->vmm.name, rpc_enum_name(&rpc_enum_isolation, host->vmm.isolation));
    host_free(host);
    return fflush(stdout) == 0 ? 0 : error_sys(err, "cannot write to standard output");
}

static int report_check(const struct config *config, const struct flags *flags, struct error *err)
{
    const char *path = flags_config_path(flags);

    if (config_check(config, err) < 0)
        return -1;
    printf("%s: ok\n", path ?: "no configuration file");
    return fflush(stdout) == 0 ? 0 : error_sys(err, "cannot write to standard output");
}

static int run(struct config *config, const struct flags *flags, struct error *err)
{
    static const int signals[] = {SIGTERM, SIGINT, SIGHUP};
    struct daemon daemon = {.flags = flags, .config = config};
    ev_signal watchers[ARRAY_SIZE(signals)];
    auto_close int lock = -1;
    int result;

    log_threshold = config->log_level;
    if (flags->mode == MODE_CHECK)
        return report_check(config, flags, err);
    if (geteuid() != 0)
        return error_set(err, HUTCH_ERR_PERMISSION_DENIED, "hutchd needs root, to jail its VMMs");
    prepare_process();
    lock = lock_state_dir(&config->settings.state_dir, err);
    if (lock < 0)
        return -1;

    /* Not libev's default loop, which would reap our children before their pidfds could. */
    daemon.loop = ev_loop_new(EVFLAG_NOENV);
    if (!daemon.loop)
        return error_sys(err, "cannot make an event loop");
    for (size_t i = 0; i < ARRAY_SIZE(signals); i++) {
        ev_signal_init(&watchers[i], on_signal, signals[i]);
        watchers[i].data = &daemon;
        ev_signal_start(daemon.loop, &watchers[i]);
    }
    if (flags->mode == MODE_PROBE)
        result = report_probe(daemon.loop, config, err);
    else
        result = serve(&daemon, err);
    for (size_t i = 0; i < ARRAY_SIZE(signals); i++)
        ev_signal_stop(daemon.loop, &watchers[i]);
    ev_loop_destroy(daemon.loop);
    return result;
}

int main(int argc, char **argv)
{
    static const char *const failures[] = {
        [MODE_SERVE] = "cannot start",
        [MODE_PROBE] = "cannot probe",
        [MODE_CHECK] = "bad configuration",
    };
    struct config config;
    struct flags flags;
    struct error err;
    int result;

    notify_init();
    config_init(&config);
    log_start();
    result = flags_parse(&flags, argc, argv, &err)
                 ?: flags_apply(&flags, &config, &err) ?: run(&config, &flags, &err);
    if (result < 0) {
        log_error(failures[flags.mode], "error", err.message);
        notify_send("", err.message);
    } else if (flags.mode == MODE_SERVE) {
        log_info("stopped");
    }
    notify_fini();
    log_stop();
    config_fini(&config);
    flags_fini(&flags);
    if (result < 0 && flags.mode == MODE_PROBE && err.code == HUTCH_ERR_ALREADY_EXISTS)
        return STATUS_FOLDER_IN_USE;
    return result < 0;
}
