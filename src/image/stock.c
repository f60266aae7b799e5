#include "image/stock.h"

#include "base/fs.h"
#include "base/text.h"
#include "image/catalog.h"
#include "image/progress.h"
#include "image/tool.h"

const struct stock stock_images[STOCK_COUNT + 1] = {
    {"busybox", .room_mib = 16, .timeless = true, .fill = stock_fill_busybox},
    /* Python trusts its byte code only while the source has the time that it had then. */
    {"debian", .room_mib = 1024, .timeless = false, .fill = stock_fill_debian},
    {0},
};

static const struct hutch_pair stock_env[] = {
    {"PATH", "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"},
    {"LANG", "C.UTF-8"},
};

/* The same in every stock image, and so nothing of the host's. */
static const struct {
    const char *path, *text;
} identity[] = {
    {"etc/hostname", "hutch\n"},
    {"etc/hosts", "127.0.0.1\tlocalhost\n::1\tlocalhost\n"},
    {"etc/resolv.conf", ""},
};

const struct stock *stock_find(const char *name, struct error *err)
{
    auto_buf struct buf names = {0};

    for (const struct stock *stock = stock_images; stock->name; stock++) {
        if (text_equal(stock->name, name))
            return stock;
        buf_printf(&names, "%s%s", names.size ? ", " : "", stock->name);
    }
    (void)error_set(err, HUTCH_ERR_IMAGE_NOT_FOUND,
                    "no stock image is named '%s'; the stock images are: %s", name,
                    buf_text(&names));
    return NULL;
}

static int write_identity(const char *root, struct error *err)
{
    for (size_t i = 0; i < ARRAY_SIZE(identity); i++) {
        if (fs_replace(fs_path("%s/%s", root, identity[i].path), identity[i].text,
                       strlen(identity[i].text), 0644, err) < 0)
            return -1;
    }
    return 0;
}

/* Uncompressed: a guest reads little of it, and would pay for unpacking on every cold page. */
static int pack(const struct stock *stock, const char *root, const char *file, struct error *err)
{
    const char *const *argv =
        tool_argv("mkfs.erofs", "--quiet", "-U00000000-0000-0000-0000-000000000000",
                  stock->timeless ? "-T0" : "--preserve-mtime", file, root);

    progress_detail("packing the image");
    return tool_run(&(struct tool){argv, .package = "erofs-utils"}, err);
}

int stock_adopt(const struct stock *stock, const char *state_dir, const char *file,
                struct error *err)
{
    const struct hutch_image_config config = {.env = {stock_env, ARRAY_SIZE(stock_env)}};
    const struct hutch_image info = {.name = stock->name, .config = &config};
    auto_image struct image *image = catalog_add(state_dir, NULL, &info, file, UINT64_MAX, err);

    return image ? 0 : -1;
}

int stock_make(const struct stock *stock, const char *state_dir, const char *scratch,
               struct error *err)
{
    const char *root = fs_path("%s/root", scratch);
    const char *file = fs_path("%s/root.erofs", scratch);

    if (tool_require("mkfs.erofs", "erofs-utils", err) < 0 || stock->fill(root, scratch, err) < 0 ||
        write_identity(root, err) < 0 || pack(stock, root, file, err) < 0)
        return -1;
    return stock_adopt(stock, state_dir, file, err);
}
