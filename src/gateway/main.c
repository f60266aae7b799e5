/* hutch-gateway: reads its flags, sheds its privileges, and serves until it is told to stop. */
#include "base/log.h"
#include "base/mem.h"
#include "base/paths.h"
#include "base/units.h"
#include "gateway/gateway.h"
#include "gateway/http/wire.h"

#include <getopt.h>
#include <grp.h>
#include <pwd.h>
#include <signal.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <sys/resource.h>

#define DEFAULT_LISTEN "127.0.0.1:3000"
#define DEFAULT_KEYS "/etc/hutch/gateway.keys"
#define DEFAULT_SECRET "/var/lib/hutch-gateway/secret"

#define refuse(err, ...) error_set(err, HUTCH_ERR_INVALID_ARGUMENT, __VA_ARGS__)

static const char usage[] =
    "Usage: hutch-gateway [OPTION]...\n"
    "Serve E2B's API over HTTP, from hutchd's sandboxes, until SIGTERM or SIGINT.\n"
    "SIGHUP makes it read its keys again.\n"
    "\n"
    "  --new-key TENANT         add a key for TENANT to the file, print it, and exit\n"
    "  --keys FILE              the keys' digests, not " DEFAULT_KEYS "\n"
    "  --listen ADDRESS:PORT    listen there, not on " DEFAULT_LISTEN "\n"
    "  --certificate FILE       serve HTTPS, with this chain\n"
    "  --private-key FILE       and this key, unless the chain's file has it\n"
    "  --domain NAME[:PORT]     guests' ports are PORT-ID.NAME, not PORT-ID.localhost\n"
    "  --secret FILE            what tokens are made from, not " DEFAULT_SECRET "\n"
    "  --socket PATH            the daemon, not $HUTCH_SOCKET or " DEFAULT_SOCKET "\n"
    "  --user NAME              if it is started as root, become this user\n"
    "  --clients N              connections at once, not 4096\n"
    "  --request-timeout TIME   for a request to arrive, not 30s\n"
    "  --stall-timeout TIME     for a client that neither sends nor reads, not 10m\n"
    "  --help, --version\n";

struct settings {
    const char *new_key, *keys, *listen, *certificate, *private_key, *domain, *secret, *socket;
    const char *user, *clients, *request_timeout, *stall_timeout;
};

#define SETTING(name, member)                                                                      \
    {                                                                                              \
        name, required_argument, NULL, KiB + offsetof(struct settings, member)                     \
    }

static const struct option options[] = {
    SETTING("new-key", new_key),
    SETTING("keys", keys),
    SETTING("listen", listen),
    SETTING("certificate", certificate),
    SETTING("private-key", private_key),
    SETTING("domain", domain),
    SETTING("secret", secret),
    SETTING("socket", socket),
    SETTING("user", user),
    SETTING("clients", clients),
    SETTING("request-timeout", request_timeout),
    SETTING("stall-timeout", stall_timeout),
    {"help", no_argument, NULL, 'h'},
    {"version", no_argument, NULL, 'v'},
    {0},
};

static struct settings settings = {
    .keys = DEFAULT_KEYS,
    .listen = DEFAULT_LISTEN,
    .secret = DEFAULT_SECRET,
    .clients = "4096",
    .request_timeout = "30s",
    .stall_timeout = "10m",
};
static struct gateway gateway;

static int read_flags(int argc, char **argv, struct error *err)
{
    for (int flag; (flag = getopt_long(argc, argv, "+:h", options, NULL)) != -1;) {
        if (flag == 'h' || flag == 'v') {
            fputs(flag == 'h' ? usage : "hutch-gateway " PACKAGE_VERSION "\n", stdout);
            exit(0);
        }
        if (flag == '?' || flag == ':')
            return refuse(err, "'%s' %s; see 'hutch-gateway --help'", argv[optind - 1],
                          flag == ':' ? "needs a value" : "is not an option");
        *(const char **)((char *)&settings + (flag - KiB)) = optarg;
    }
    if (optind < argc)
        return refuse(err, "'%s' is not an option; see 'hutch-gateway --help'", argv[optind]);
    return 0;
}

static int read_seconds(const char *flag, const char *text, double *seconds, struct error *err)
{
    uint64_t ms;

    if (units_ms(text, &ms, err) < 0 || (ms == 0 && refuse(err, "it must be more than zero")))
        return error_wrap(err, "%s", flag);
    *seconds = (double)ms / 1000;
    return 0;
}

static int prepare_server(struct server *server, struct error *err)
{
    uint64_t clients;

    if (units_count(settings.clients, 4, 1 << 20, &clients, err) < 0)
        return error_wrap(err, "--clients");
    *server = (struct server){gateway_serve, .clients_max = (unsigned)clients};
    if (read_seconds("--request-timeout", settings.request_timeout, &server->request_timeout_s,
                     err) ||
        read_seconds("--stall-timeout", settings.stall_timeout, &server->stall_timeout_s, err))
        return -1;
    if (settings.private_key && !settings.certificate)
        return refuse(err, "--private-key needs --certificate");
    if (settings.certificate &&
        !(server->identity = wire_load_identity(settings.certificate,
                                                settings.private_key ?: settings.certificate, err)))
        return -1;
    return server_listen(server, settings.listen, err);
}

/* To the daemon, root is an operator; and this process reads the bytes of strangers and guests. */
static int shed_privileges(struct error *err)
{
    const struct passwd *user = settings.user ? getpwnam(settings.user) : NULL;

    if (settings.user && !user)
        return refuse(err, "there is no user '%s'", settings.user);
    if (user && user->pw_uid != geteuid() &&
        (initgroups(user->pw_name, user->pw_gid) < 0 || setgid(user->pw_gid) < 0 ||
         setuid(user->pw_uid) < 0))
        return error_sys(err, "cannot become %s", settings.user);
    if (geteuid() == 0)
        return refuse(err, "it does not run as root; give --user, or start it as another");
    return prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) < 0 ? error_sys(err, "cannot limit itself") : 0;
}

static void on_signal(struct ev_loop *loop, ev_signal *watcher, int events)
{
    struct error err;

    if (watcher->signum != SIGHUP) {
        ev_break(loop, EVBREAK_ALL);
    } else if (accounts_load(&gateway.accounts, settings.keys, &err) < 0) {
        log_error("keys not reloaded", "error", err.message);
    } else {
        gateway_enforce_keys(&gateway);
        log_info("keys reloaded", "keys", log_number(gateway.accounts.by_digest.count));
    }
}

static void serve(void)
{
    static const int signals[] = {SIGHUP, SIGINT, SIGTERM};
    auto_free char *local = mem_printf("localhost:%u", gateway.server.port);
    ev_signal watchers[ARRAY_SIZE(signals)];
    struct rlimit files;

    signal(SIGPIPE, SIG_IGN);
    if (getrlimit(RLIMIT_NOFILE, &files) == 0)
        setrlimit(RLIMIT_NOFILE, &(struct rlimit){files.rlim_max, files.rlim_max});
    for (size_t i = 0; i < ARRAY_SIZE(signals); i++) {
        ev_signal_init(&watchers[i], on_signal, signals[i]);
        ev_signal_start(EV_DEFAULT, &watchers[i]);
    }
    gateway.socket = settings.socket;
    gateway.domain = settings.domain ?: local;

    log_start();
    if (!gateway.server.is_loopback && !gateway.server.identity)
        log_warn("keys will cross the network in the clear; give --certificate");
    log_info("ready", "port", log_number(gateway.server.port), "keys",
             log_number(gateway.accounts.by_digest.count));
    ev_run(EV_DEFAULT, 0);
    gateway_close(&gateway);
    SSL_CTX_free(gateway.server.identity);
    log_stop();
}

static int issue_key(struct error *err)
{
    auto_free char *key = accounts_issue_key(settings.keys, settings.new_key, err);

    if (!key)
        return -1;
    return puts(key) < 0 || fflush(stdout) != 0 ? error_sys(err, "cannot print the key") : 0;
}

static int run(int argc, char **argv, struct error *err)
{
    if (read_flags(argc, argv, err) < 0)
        return -1;
    if (settings.new_key)
        return issue_key(err);

    accounts_init(&gateway.accounts);
    if (access(settings.keys, F_OK) < 0 && errno == ENOENT)
        return refuse(err, "there is no %s; make a key with --new-key TENANT", settings.keys);
    /* The keys come last, to prove that they can be read again. */
    if (prepare_server(&gateway.server, err) < 0 ||
        tokens_load(&gateway.tokens, settings.secret, err) < 0 || shed_privileges(err) < 0 ||
        accounts_load(&gateway.accounts, settings.keys, err) < 0)
        return -1;
    serve();
    return 0;
}

int main(int argc, char **argv)
{
    struct error err;

    if (run(argc, argv, &err) == 0)
        return 0;
    log_error("cannot start", "error", err.message);
    return 1;
}
