#include "daemon/flags.h"

#include "base/mem.h"
#include "base/paths.h"

#include <getopt.h>
#include <stdio.h>

static const char usage[] =
    "Usage: hutchd [OPTION]...\n"
    "Serve sandboxes on a Unix socket, until SIGTERM or SIGINT. It needs root.\n"
    "SIGHUP makes it read its configuration again.\n"
    "\n"
    "  --config FILE            read FILE, not " DEFAULT_CONFIG "\n"
    "  --state-dir DIR          keep state in DIR, not " DEFAULT_STATE_DIR "\n"
    "  --socket PATH            listen on PATH, not " DEFAULT_SOCKET "\n"
    "                           (or DIR/" STATE_DIR_SOCKET ", with another state folder)\n"
    "  --resolver ADDR[:PORT]   look names up there, not where the host does\n"
    "  --upstream-ca FILE       trust these roots too, for the servers that guests reach\n"
    "  --set SECTION.KEY=VALUE  override one setting; may be repeated\n"
    "  --default SECTION.KEY=VALUE\n"
    "                           the same, but the file overrides it\n"
    "  --check                  check the file and the flags, and exit; needs no root\n"
    "  --probe                  print the back end and the isolation, and exit\n"
    "  --help, --version\n";

static const struct option options[] = {
    {"config", required_argument, NULL, 'c'},
    {"state-dir", required_argument, NULL, 'd'},
    {"socket", required_argument, NULL, 's'},
    {"resolver", required_argument, NULL, 'r'},
    {"upstream-ca", required_argument, NULL, 'u'},
    {"set", required_argument, NULL, 'o'},
    {"default", required_argument, NULL, 'e'},
    {"check", no_argument, NULL, 't'},
    {"probe", no_argument, NULL, 'p'},
    {"help", no_argument, NULL, 'h'},
    {"version", no_argument, NULL, 'v'},
    {0},
};

/* What goes before the value of a flag that sets something, to make an assignment of it. */
static const char *const prefixes[128] = {
    ['d'] = "daemon.state_dir=",
    ['s'] = "daemon.socket=",
    ['r'] = "network.resolver=",
    ['u'] = "network.upstream_ca=",
    ['o'] = "",
    ['e'] = "",
};

static void add(struct assignments *list, char *assignment)
{
    list->items = mem_resize(list->items, list->count + 1, sizeof *list->items);
    list->items[list->count++] = assignment;
}

static void clear(struct assignments *list)
{
    while (list->count > 0)
        free(list->items[--list->count]);
    free(list->items);
}

static int assign(const struct assignments *list, struct config *config, struct error *err)
{
    for (size_t i = 0; i < list->count; i++) {
        if (config_assign(config, list->items[i], err) < 0)
            return -1;
    }
    return 0;
}

int flags_parse(struct flags *flags, int argc, char **argv, struct error *err)
{
    *flags = (struct flags){MODE_SERVE};
    for (int flag; (flag = getopt_long(argc, argv, "+:h", options, NULL)) != -1;) {
        if (prefixes[flag])
            add(flag == 'e' ? &flags->defaults : &flags->overrides,
                mem_printf("%s%s", prefixes[flag], optarg));
        if (flag == 'c')
            flags->config = optarg;
        if (flag == 't' || (flag == 'p' && flags->mode != MODE_CHECK))
            flags->mode = flag == 't' ? MODE_CHECK : MODE_PROBE;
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
    flags->config = flags_config_path(flags);
    return 0;
}

void flags_fini(struct flags *flags)
{
    clear(&flags->defaults);
    clear(&flags->overrides);
}

const char *flags_config_path(const struct flags *flags)
{
    if (flags->config)
        return flags->config;
    return access(DEFAULT_CONFIG, F_OK) < 0 && errno == ENOENT ? NULL : DEFAULT_CONFIG;
}

int flags_apply(const struct flags *flags, struct config *config, struct error *err)
{
    const char *path = flags_config_path(flags);

    if (assign(&flags->defaults, config, err) < 0 || (path && config_read(config, path, err) < 0))
        return -1;
    return assign(&flags->overrides, config, err);
}
