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
    "  --set SECTION.KEY=VALUE  override one setting; may be repeated\n"
    "  --probe                  print the back end and the isolation, and exit\n"
    "  --help, --version\n";

static const struct option flags[] = {
    {"config", required_argument, NULL, 'c'}, {"state-dir", required_argument, NULL, 'd'},
    {"socket", required_argument, NULL, 's'}, {"set", required_argument, NULL, 'o'},
    {"probe", no_argument, NULL, 'p'},        {"help", no_argument, NULL, 'h'},
    {"version", no_argument, NULL, 'v'},      {0},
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
        if (flag == 'd' || flag == 's')
            result =
                config_set(config, "daemon", flag == 'd' ? "state_dir" : "socket", optarg, err);
        else if (flag == 'o')
            result = config_assign(config, optarg, err);
        else if (flag == 'p')
            *probe = true;
    }
    return result;
}
