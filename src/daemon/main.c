/* hutchd: takes the state folder, serves until it is told to stop, and lets go. */
#include "base/faults.h"
#include "base/fs.h"
#include "daemon/flags.h"
#include "daemon/server.h"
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

static void on_signal(struct ev_loop *loop, ev_signal *watcher, int events)
{
    *(bool *)watcher->data = true;
    ev_break(loop, EVBREAK_ONE);
}

static int serve(struct ev_loop *loop, const struct config *config, const bool *stopping,
                 struct error *err)
{
    const char *faults = getenv("HUTCH_FAULTS");
    struct server server;
    struct host *host = NULL;

    if (faults && faults_open(faults, err) < 0)
        return -1;
    ballast_make_way(fs_path("%s/" STORE_FILE, config->settings.state_dir));
    if (server_init(&server, loop, config, err) == 0)
        host = host_open(loop, &config->settings, err);
    if (!host) {
        server_fini(&server);
        return -1;
    }

    catalog_collect(config->settings.state_dir);
    server_start(&server, host);
    log_info("ready", "version", PACKAGE_VERSION, "socket", server.path, "backend", host->vmm.name,
             "isolation", rpc_enum_name(&rpc_enum_isolation, host->vmm.isolation));
    while (!*stopping)
        ev_run(loop, 0);

    log_info("stopping");
    server_stop(&server);
    host_stop(host, config->keep_on_exit);
    host_settle(host);
    server_fini(&server);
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

static int run(struct config *config, bool probe, struct error *err)
{
    static const int stop_signals[] = {SIGTERM, SIGINT, SIGHUP};
    ev_signal watchers[ARRAY_SIZE(stop_signals)];
    auto_close int lock = -1;
    struct ev_loop *loop;
    bool stopping = false;
    int result;

    log_threshold = config->log_level;
    if (geteuid() != 0)
        return error_set(err, HUTCH_ERR_PERMISSION_DENIED, "hutchd needs root, to jail its VMMs");
    prepare_process();
    lock = lock_state_dir(&config->settings.state_dir, err);
    if (lock < 0)
        return -1;

    /* Not libev's default loop, which would reap our children before their pidfds could. */
    loop = ev_loop_new(EVFLAG_NOENV);
    if (!loop)
        return error_sys(err, "cannot make an event loop");
    for (size_t i = 0; i < ARRAY_SIZE(stop_signals); i++) {
        ev_signal_init(&watchers[i], on_signal, stop_signals[i]);
        watchers[i].data = &stopping;
        /* Under nohup, a hangup stays ignored. */
        if (stop_signals[i] != SIGHUP || signal(SIGHUP, SIG_IGN) != SIG_IGN)
            ev_signal_start(loop, &watchers[i]);
    }
    result = probe ? report_probe(loop, config, err) : serve(loop, config, &stopping, err);
    for (size_t i = 0; i < ARRAY_SIZE(stop_signals); i++)
        ev_signal_stop(loop, &watchers[i]);
    ev_loop_destroy(loop);
    return result;
}

int main(int argc, char **argv)
{
    struct config config;
    struct error err;
    bool probe = false;
    int result;

    config_init(&config);
    log_start();
    result = flags_apply(&config, &probe, argc, argv, &err) ?: run(&config, probe, &err);
    if (result < 0)
        log_error(probe ? "cannot probe" : "cannot start", "error", err.message);
    else if (!probe)
        log_info("stopped");
    log_stop();
    config_fini(&config);
    if (result < 0 && probe && err.code == HUTCH_ERR_ALREADY_EXISTS)
        return STATUS_FOLDER_IN_USE;
    return result < 0;
}
