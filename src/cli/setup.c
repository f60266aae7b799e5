/* hutch setup: the one command that works on a state folder itself, without the daemon. */
#include "cli/cli.h"

#include "base/mem.h"
#include "base/paths.h"
#include "base/text.h"
#include "image/setup.h"

#include <getopt.h>
#include <stdio.h>

#define SETUP_FAILED 125

static const char usage[] =
    "Usage: hutch setup [--state-dir DIR] [--image NAME]... [--kernel FILE.deb]\n"
    "\n"
    "Fill a state folder with a guest kernel and the stock images, from the host's apt sources.\n"
    "What is there already is kept. It needs root, and installs nothing on the host.\n"
    "\n"
    "  --state-dir DIR    the folder that hutchd will use (default: " DEFAULT_STATE_DIR ")\n"
    "  --image NAME       make only this image: busybox or debian (default: both)\n"
    "  --kernel FILE.deb  use the kernel in this package, which must be Linux 6.12 or later\n"
    "  -h, --help         show this text\n";

static const struct option options[] = {
    {"state-dir", required_argument, NULL, 's'},
    {"image", required_argument, NULL, 'i'},
    {"kernel", required_argument, NULL, 'k'},
    {"help", no_argument, NULL, 'h'},
    {0},
};

static int misuse(const char *what, const char *word, struct error *err)
{
    return error_set(err, HUTCH_ERR_INVALID_ARGUMENT, "%s '%s'; see `hutch setup --help`", what,
                     word);
}

static int parse_and_run(int argc, char **argv, struct error *err)
{
    auto_free const char **images = mem_resize(NULL, (size_t)argc, sizeof *images);
    struct setup setup = {.state_dir = DEFAULT_STATE_DIR, .images = images};

    optind = 0;
    for (int at = 1, option; (option = getopt_long(argc, argv, "+:h", options, NULL)) != -1;
         at = optind) {
        if (option == ':' || (optarg && !optarg[0]))
            return misuse("no value for", argv[at], err);
        switch (option) {
        case 's':
            setup.state_dir = optarg;
            break;
        case 'i':
            images[setup.image_count++] = optarg;
            break;
        case 'k':
            setup.kernel_deb = optarg;
            break;
        case 'h':
            fputs(usage, stdout);
            return 0;
        default:
            return misuse("unknown option", argv[at], err);
        }
    }
    if (optind < argc)
        return misuse("unexpected argument", argv[optind], err);
    return setup_run(&setup, err);
}

int cli_setup(int argc, char **argv)
{
    auto_buf struct buf message = {0};
    struct error err;

    if (parse_and_run(argc, argv, &err) == 0)
        return 0;
    text_escape(&message, err.message, strlen(err.message), "", "");
    fprintf(stderr, "hutch: %s\n", buf_text(&message));
    return SETUP_FAILED;
}
