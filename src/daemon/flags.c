#include "daemon/flags.h"

#include "base/paths.h"

#include <getopt.h>
#include <stdio.h>

static const char usage[] =
    "Usage: hutchd [OPTION]...\n"
    "Serve sandboxes on a Unix socket, until SIGTERM or SIGINT. It needs root.\n"
    "\n"
    "  --config FILE            read FILE, not " DEFAULT_CONFIG "\n"
    "  --state-dir DIR          keep state in DIR, not " DEFAULT_STATE_DIR "\n"
    "  --socket PATH            listen on PATH, not " DEFAULT_SOCKET "\n"
    "                           (or DIR/" STATE_DIR_SOCKET ", with another state folder)\n"
    "  --resolver ADDR[:PORT]   look names up there, not where the host does\n"
    "  --upstream-ca FILE       trust these roots too, for the servers that guests reach\n"
    "  --set SECTION.KEY=VALUE  override one setting; may be repeated\n"
    "  --probe                  print the back end and the isolation, and exit\n"
    "  --help, --version\n";

static const struct option flags[] = {
    {"config", required_argument, NULL, 'c'},
    {"state-dir", required_argument, NULL, 'd'},
    {"socket", required_argument, NULL, 's'},
    {"resolver", required_argument, NULL, 'r'},
    {"upstream-ca", required_argument, NULL, 'u'},
    {"set", required_argument, NULL, 'o'},
    {"probe", no_argument, NULL, 'p'},
    {"help", no_argument, NULL, 'h'},
    {"version", no_argument, NULL, 'v'},
    {0},
};

/* The flags that stand for one setting. */
static const struct {
    const char *section, *key;
} shorthands[128] = {
    ['d'] = {"daemon", "state_dir"},
    ['s'] = {"daemon", "socket"},
    ['r'] = {"network", "resolver"},
    ['u'] = {"network", "upstream_ca"},
};

static int next_flag(int argc, char **argv)
{
    return getopt_long(argc, argv, "+:h", flags, NULL);
}

static int read_file(struct config *config, int argc, char **argv, struct error *err)
{
    const char *path = access(DEFAULT_CONFIG, F_OK) == 0 ? DEFAULT_CONFIG : NULL;

    for (int flag; (flag = next_flag(argc, argv)) != -1;) {
        if (flag == 'c')
            path = optarg;
        if (flag == 'h' || flag == 'v') {
            fputs(flag == 'h' ? usage : "hutchd " PACKAGE_VERSION "\n", stdout);
            exit(0);
        }
        if (flag == '?' || flag == ':')
            return error_set(err, HUTCH_ERR_INVALID_ARGUMENT, "'%s' %s; see 'hutchd --help'",
                             argv[optind - 1], flag == ':' ? "needs a value" : "is not an option");
    }
    if (optind < argc)
        return error_set(err, HUTCH_ERR_INVALID_ARGUMENT,
                         "'%s' is not an option; see 'hutchd --help'", argv[optind]);
    return path ? config_read(config, path, err) : 0;
}

int flags_apply(struct config *config, bool *probe, int argc, char **argv, struct error *err)
{
    int result = read_file(config, argc, argv, err);

    optind = 0;
    for (int flag; result == 0 && (flag = next_flag(argc, argv)) != -1;) {
        if (shorthands[flag].key)
            result =
                config_set(config, shorthands[flag].section, shorthands[flag].key, optarg, err);
        else if (flag == 'o')
            result = config_assign(config, optarg, err);
        else if (flag == 'p')
            *probe = true;
    }
    return result;
}
