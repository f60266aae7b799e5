/* The `busybox` image: one static program, a link for each of its applets, and little else. */
#include "image/stock.h"

#include "base/fs.h"
#include "base/text.h"
#include "image/apt.h"
#include "image/tool.h"
#include "image/unpack.h"

#include <sys/stat.h>

#define BUSYBOX_PACKAGE "busybox-static"

static const struct node {
    const char *path;
    mode_t mode;
    const char *text; /* a file's contents, or a link's target */
} skeleton[] = {
    {".", S_IFDIR | 0755},
    {"bin", S_IFDIR | 0755},
    {"dev", S_IFDIR | 0755},
    {"etc", S_IFDIR | 0755},
    {"etc/group", S_IFREG | 0644, "root:x:0:\nnogroup:x:65534:\n"},
    {"etc/passwd", S_IFREG | 0644,
     "root:x:0:0:root:/root:/bin/sh\n"
     "nobody:x:65534:65534:nobody:/nonexistent:/bin/false\n"},
    {"home", S_IFDIR | 0755},
    {"mnt", S_IFDIR | 0755},
    {"proc", S_IFDIR | 0555},
    {"root", S_IFDIR | 0700},
    {"run", S_IFDIR | 0755},
    {"sbin", S_IFLNK, "bin"},
    {"sys", S_IFDIR | 0555},
    {"tmp", S_IFDIR | 01777},
    {"usr", S_IFDIR | 0755},
    {"usr/bin", S_IFLNK, "../bin"},
    {"usr/sbin", S_IFLNK, "../bin"},
    {"var", S_IFDIR | 0755},
    {"var/tmp", S_IFDIR | 01777},
};

static int make_node(const char *root, const struct node *node, struct error *err)
{
    const char *path = fs_path("%s/%s", root, node->path);
    mode_t permissions = node->mode & ALLPERMS;

    if (S_ISREG(node->mode))
        return fs_replace(path, node->text, strlen(node->text), permissions, err);
    if (S_ISLNK(node->mode))
        return symlink(node->text, path) < 0 ? error_sys(err, "cannot make %s", path) : 0;
    if (fs_make_dirs(path, permissions, err) < 0)
        return -1;
    return chmod(path, permissions) < 0 ? error_sys(err, "cannot set the mode of %s", path) : 0;
}

static int on_file(void *program, const char *path, struct buf *contents, struct error *err)
{
    if (!text_equal(path, "bin/busybox") && !text_equal(path, "usr/bin/busybox"))
        return 0;
    return fs_replace(program, contents->data, contents->size, 0755, err);
}

static int link_applets(const char *root, const char *program, struct error *err)
{
    auto_buf struct buf applets = {0};

    if (tool_run(&(struct tool){tool_argv(program, "--list"), .output = &applets}, err) < 0)
        return -1;
    for (char *rest = buf_text(&applets), *name; (name = strtok_r(NULL, "\n", &rest));) {
        const struct node applet = {fs_path("bin/%s", name), S_IFLNK, "busybox"};

        if (!text_equal(name, "busybox") && make_node(root, &applet, err) < 0)
            return -1;
    }
    return 0;
}

int stock_fill_busybox(const char *root, const char *scratch, struct error *err)
{
    char deb[PATH_MAX], program[PATH_MAX];

    for (size_t i = 0; i < ARRAY_SIZE(skeleton); i++) {
        if (make_node(root, &skeleton[i], err) < 0)
            return -1;
    }
    fs_format_path(program, "%s/bin/busybox", root);
    if (apt_download(BUSYBOX_PACKAGE, scratch, deb, err) < 0)
        return -1;
    if (unpack_deb(deb, on_file, program, err) < 0)
        return error_wrap(err, "cannot unpack " BUSYBOX_PACKAGE);
    return link_applets(root, program, err);
}
