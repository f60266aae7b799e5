#include "image/description.h"

#include "base/fs.h"
#include "base/mem.h"

#define FORMAT_VERSION 1
#define DESCRIPTION_MAX MiB

json_t *description_read(const char *path, struct error *err)
{
    auto_buf struct buf text = {0};
    json_auto_t *description = NULL;
    json_error_t fault;
    int version = 0;

    if (fs_read(path, DESCRIPTION_MAX, &text, err) < 0)
        return NULL;
    description = json_loads(buf_text(&text), JSON_REJECT_DUPLICATES, &fault);
    if (!description || json_unpack_ex(description, &fault, 0, "{s:i}", "version", &version) < 0)
        (void)error_set(err, HUTCH_ERR_INTERNAL, "%s is damaged: %s", path, fault.text);
    else if (version != FORMAT_VERSION)
        (void)error_set(err, HUTCH_ERR_INTERNAL, "%s has format %d, but this hutch reads format %d",
                        path, version, FORMAT_VERSION);
    else
        return json_incref(description);
    return NULL;
}

int description_write(const char *path, json_t *description, struct error *err)
{
    auto_buf struct buf text = {0};
    auto_free char *json = NULL;

    json_object_set_new(description, "version", json_integer(FORMAT_VERSION));
    json = mem_check(json_dumps(description, JSON_INDENT(2) | JSON_SORT_KEYS));
    buf_printf(&text, "%s\n", json);
    return fs_replace(path, text.data, text.size, 0444, err);
}
