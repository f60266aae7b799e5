/*
 * hutch setup: the one command that works on a state folder itself, without the daemon. It is a
 * program of its own, so that the others do not spend milliseconds loading libcurl.
 */
#include "image/setup.h"
#include "base/digest.h"
#include "base/mem.h"
#include "base/paths.h"
#include "base/text.h"
#include "base/units.h"
#include "image/download.h"

#include <getopt.h>
#include <stdio.h>

#define SETUP_FAILED 125
#define URL_VARIABLE "HUTCH_FIRECRACKER_URL"

static const char usage[] =
    "Usage: hutch setup [FLAGS]\n"
    "\n"
    "Fill a state folder with a guest kernel and the stock images, from the host's apt sources,\n"
    "and with a pinned release of Firecracker where KVM works.\n"
    "What is there already is kept. It needs root, and installs nothing on the host.\n"
    "\n"
    "  --state-dir DIR           the folder that hutchd will use (default: " DEFAULT_STATE_DIR ")\n"
    "  --image NAME              make only this image: busybox or debian; may be repeated\n"
    "  --kernel FILE.deb         use the kernel in this package: Linux 6.12 or later\n"
    "  --bundle FILE             take the kernel and the images from this bundle, not from apt\n"
    "  --write-bundle FILE       write them to a bundle, for a host without Debian's mirrors\n"
    "  --reflink-store SIZE      move the folder into an XFS file of this size, such as 100G\n"
    "  --firecracker FILE        install Firecracker from this archive of a release\n"
    "  --firecracker-url URL     download that archive from here (or $" URL_VARIABLE ")\n"
    "  --firecracker-sha256 HEX  the archive's SHA-256, if it is not the pinned release\n"
    "  --retry-firecracker       probe and download again, though that has failed before\n"
    "  --no-firecracker          do without (or " URL_VARIABLE "=none)\n"
    "  -h, --help                show this text\n";

static const struct option options[] = {
    {"state-dir", required_argument, NULL, 's'},
    {"image", required_argument, NULL, 'i'},
    {"kernel", required_argument, NULL, 'k'},
    {"bundle", required_argument, NULL, 'b'},
    {"write-bundle", required_argument, NULL, 'w'},
    {"reflink-store", required_argument, NULL, 'x'},
    {"firecracker", required_argument, NULL, 'f'},
    {"firecracker-url", required_argument, NULL, 'u'},
    {"firecracker-sha256", required_argument, NULL, 'd'},
    {"retry-firecracker", no_argument, NULL, 'r'},
    {"no-firecracker", no_argument, NULL, 'n'},
    {"help", no_argument, NULL, 'h'},
    {0},
};

static int misuse(const char *what, const char *word, struct error *err)
{
    return error_set(err, HUTCH_ERR_INVALID_ARGUMENT, "%s '%s'; see `hutch setup --help`", what,
                     word);
}

/* Checks the flags, and lets the environment speak where they are silent. */
static int settle_firecracker(struct setup_firecracker *wanted, struct error *err)
{
    const char *variable = getenv(URL_VARIABLE);
    auto_free char *name = NULL;

    if (wanted->skip && (wanted->file || wanted->url || wanted->digest || wanted->retry))
        return misuse("no other flag about Firecracker goes with", "--no-firecracker", err);
    if (wanted->file && wanted->url)
        return misuse("choose one of '--firecracker' and", "--firecracker-url", err);
    if (wanted->digest && !digest_is_valid(wanted->digest))
        return misuse("a SHA-256 is 64 lowercase hexadecimal digits, unlike", wanted->digest, err);
    if (wanted->file || wanted->skip)
        return 0;

    if (!wanted->url && text_equal(variable, "none"))
        wanted->skip = true;
    else if (!wanted->url && variable && *variable)
        wanted->url = variable;
    if (wanted->digest && !wanted->url)
        return misuse("no file or URL for", "--firecracker-sha256", err);
    name = wanted->url ? download_name(wanted->url, err) : NULL;
    if (wanted->url && !name)
        return error_wrap(err, "cannot use %s",
                          wanted->url == variable ? URL_VARIABLE : "--firecracker-url");
    return 0;
}

static int parse_and_run(int argc, char **argv, struct error *err)
{
    auto_free const char **images = mem_resize(NULL, (size_t)argc, sizeof *images);
    struct setup setup = {.state_dir = DEFAULT_STATE_DIR, .images = images};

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
        case 'b':
            setup.bundle = optarg;
            break;
        case 'w':
            setup.new_bundle = optarg;
            break;
        case 'x':
            if (units_mib(optarg, &setup.store_mib, err) < 0 || setup.store_mib == 0)
                return misuse("a store's size is such as 100G, and not", optarg, err);
            break;
        case 'f':
            setup.firecracker.file = optarg;
            break;
        case 'u':
            setup.firecracker.url = optarg;
            break;
        case 'd':
            setup.firecracker.digest = optarg;
            break;
        case 'r':
            setup.firecracker.retry = true;
            break;
        case 'n':
            setup.firecracker.skip = true;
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
    if (setup.bundle && setup.kernel_deb)
        return misuse("choose one of '--bundle' and", "--kernel", err);
    return settle_firecracker(&setup.firecracker, err) ?: setup_run(&setup, err);
}

int main(int argc, char **argv)
{
    auto_buf struct buf message = {0};
    struct error err;

    if (parse_and_run(argc, argv, &err) == 0)
        return 0;
    text_escape(&message, err.message, strlen(err.message), "", "");
    fprintf(stderr, "hutch: %s\n", buf_text(&message));
    return SETUP_FAILED;
}
