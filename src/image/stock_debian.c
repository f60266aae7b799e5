/*
 * The `debian` image, by mmdebstrap. That runs apt outside the new root, with a configuration file
 * that it deletes at the end. The host's proxies and credentials go into that file and no other.
 */
#include "image/stock.h"

#include "base/fs.h"
#include "image/apt.h"
#include "image/tool.h"

#include <string.h>

/* Installing Python compiles its byte code, which no sandbox then has to. */
static const char packages[] = "--include=python3,curl,git,ca-certificates,procps";

/* How the host reaches its mirrors, but not which extra indexes it likes to fetch from them. */
static const char borrow_settings[] =
    "set -e; exec >>\"$MMDEBSTRAP_APT_CONFIG\"\n"
    "apt-config dump --no-empty Acquire | sed -E '/^Acquire::(IndexTargets|Languages)/d'\n"
    "eval \"$(apt-config shell file Dir::Etc::netrc/f parts Dir::Etc::netrcparts/d)\"\n"
    "printf 'Dir::Etc::netrc \"%s\"; Dir::Etc::netrcparts \"%s\";\\n' \"$file\" \"$parts\"\n"
    /* The state folder is closed to apt's own user. */
    "echo 'APT::Sandbox::User root;'";

/*
 * The host's sources may be private, with credentials anywhere in their addresses. The image gets
 * the public ones that Debian's apt package suggests. Nor does it keep our options for dpkg.
 */
static const char clean_settings[] =
    "set -e; cd \"$1\"; examples=usr/share/doc/apt/examples\n"
    "rm -f etc/apt/sources.list etc/apt/sources.list.d/* etc/dpkg/dpkg.cfg.d/99mmdebstrap\n"
    "if [ -f $examples/debian.sources ]; then cp $examples/debian.sources etc/apt/sources.list.d\n"
    "elif [ -f $examples/sources.list ]; then cp $examples/sources.list etc/apt; fi";

/* In a file, because mmdebstrap prints each hook's command in full. */
static int write_hook(const char *scratch, const char *name, const char *script, struct error *err)
{
    return fs_replace(fs_path("%s/%s", scratch, name), script, strlen(script), 0600, err);
}

int stock_fill_debian(const char *root, const char *scratch, struct error *err)
{
    const char *list = fs_path("%s/sources.list", scratch);
    auto_buf struct buf sources = {0};
    char codename[APT_NAME_SIZE];
    const struct tool mmdebstrap = {
        tool_argv("mmdebstrap", "--mode=root", "--format=directory", "--variant=apt",
                  "--dpkgopt=force-unsafe-io", packages, "--setup-hook=. ./borrow-settings",
                  "--customize-hook=. ./clean-settings", codename, root, list),
        .package = "mmdebstrap",
        .cwd = scratch,
        .advice = "check that `apt-get update` works on this host",
    };

    if (apt_debian_sources(codename, &sources, err) < 0 ||
        fs_replace(list, sources.data, sources.size, 0600, err) < 0 ||
        write_hook(scratch, "borrow-settings", borrow_settings, err) < 0 ||
        write_hook(scratch, "clean-settings", clean_settings, err) < 0)
        return -1;
    return tool_run(&mmdebstrap, err);
}
