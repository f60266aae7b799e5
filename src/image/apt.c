#include "image/apt.h"

#include "base/arch.h"
#include "base/fs.h"
#include "base/text.h"
#include "image/kernel.h"
#include "image/tool.h"

#include <stdio.h>

#define KERNEL_PREFIX "linux-image-"
#define DEBIAN_KEYRING "/usr/share/keyrings/debian-archive-keyring.gpg"

static int ask(const char *const *argv, struct buf *answer, struct error *err)
{
    struct tool tool = {argv, .output = answer, .advice = "`apt-get update` may mend that"};

    return tool_run(&tool, err);
}

/* Leaves `package` empty if apt does not know the meta-package. */
static int resolve(const char *meta, char package[APT_NAME_SIZE], struct error *err)
{
    auto_buf struct buf names = {0}, answer = {0};
    const char *found;

    /* To ask about an unknown name is an error, while a listing may be empty. */
    buf_printf(&names, "\n");
    if (ask(tool_argv("apt-cache", "pkgnames", meta), &names, err) < 0 ||
        (strstr(buf_text(&names), fs_path("\n%s\n", meta)) &&
         ask(tool_argv("apt-cache", "depends", "--important", meta), &answer, err) < 0))
        return -1;
    found = strstr(buf_text(&answer), "Depends: " KERNEL_PREFIX);
    found = found ? found + strlen("Depends: ") : "";
    snprintf(package, APT_NAME_SIZE, "%.*s", (int)strcspn(found, ":\n"), found);
    return 0;
}

int apt_find_kernel(char package[APT_NAME_SIZE], struct error *err)
{
    struct error why = {.message = "apt knows no cloud kernel of Debian's"};

    for (const char *const *meta = arch.kernel_packages; *meta; meta++) {
        if (resolve(*meta, package, err) < 0)
            return -1;
        if (package[0] && kernel_check_release(package + strlen(KERNEL_PREFIX), &why) == 0)
            return 0;
    }
    return error_set(err, HUTCH_ERR_NOT_FOUND,
                     "%s; check that apt's sources include Debian's security updates and run "
                     "`apt-get update`, or use --kernel or --bundle",
                     why.message);
}

static int note_name(void *name, const char *file, struct error *err)
{
    snprintf(name, NAME_MAX + 1, "%s", file);
    return 0;
}

int apt_download(const char *package, const char *scratch, char deb[PATH_MAX], struct error *err)
{
    const char *folder = fs_path("%s/%s", scratch, package);
    const struct tool download = {
        /* The state folder is closed to apt's own user. */
        tool_argv("apt-get", "-qq", "-o", "APT::Sandbox::User=root", "download", package),
        .cwd = folder,
        .advice = "run `apt-get update` in case apt's lists are stale, and check the network",
    };
    char file[NAME_MAX + 1] = "";

    if (fs_make_dirs(folder, 0700, err) < 0 || tool_run(&download, err) < 0 ||
        fs_each(folder, note_name, file, err) < 0)
        return error_wrap(err, "cannot download %s", package);
    fs_format_path(deb, "%s/%s", folder, file);
    return 0;
}

/* Appends a line of `format` for each index of Debian's main archive that apt has fetched. */
static int list_indexes(const char *codename, const char *format, struct buf *out,
                        struct error *err)
{
    return ask(tool_argv("apt-get", "indextargets", "--format", format, "Identifier: Packages",
                         "Origin: Debian", "Component: main",
                         fs_path("Architecture: %s", arch.debian),
                         codename ? fs_path("Codename: %s", codename) : NULL),
               out, err);
}

/* The host's own release if apt has it, since it may also know others. Otherwise the first. */
static int choose_release(char codename[APT_NAME_SIZE], struct error *err)
{
    auto_buf struct buf known = {0}, host = {0};

    if (list_indexes(NULL, "$(CODENAME)", &known, err) < 0 ||
        fs_read("/etc/os-release", 64 * KiB, &host, err) < 0)
        return -1;
    codename[0] = '\0';
    for (char *rest = buf_text(&known), *name; (name = strtok_r(NULL, "\n", &rest));) {
        if (!text_is_name(name) || strchr(name, '-'))
            continue;
        if (!codename[0] || strstr(buf_text(&host), fs_path("CODENAME=%s\n", name)))
            snprintf(codename, APT_NAME_SIZE, "%s", name);
    }
    if (!codename[0])
        return error_set(err, HUTCH_ERR_NOT_FOUND,
                         "apt has no list of Debian's packages; check that its sources include "
                         "Debian's main archive and run `apt-get update`, or use --bundle");
    return 0;
}

int apt_debian_sources(char codename[APT_NAME_SIZE], struct buf *sources, struct error *err)
{
    static const char *const suffixes[] = {"", "-updates", "-security"};

    if (choose_release(codename, err) < 0)
        return -1;
    for (size_t i = 0; i < ARRAY_SIZE(suffixes); i++) {
        if (list_indexes(fs_path("%s%s", codename, suffixes[i]),
                         "deb [signed-by=" DEBIAN_KEYRING "] $(REPO_URI) $(RELEASE) main", sources,
                         err) < 0)
            return -1;
    }
    return 0;
}
