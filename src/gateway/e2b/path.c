#include "gateway/e2b/path.h"

#include "base/mem.h"
#include "base/text.h"

/* By its text alone, as envd does it. */
static char *clean(const char *path)
{
    auto_free char *copy = mem_strdup(path);
    char *plain = mem_zalloc(strlen(path) + 2), *end = plain;

    for (char *rest = copy, *name; (name = strtok_r(NULL, "/", &rest));) {
        if (text_equal(name, "..")) {
            end = strrchr(plain, '/') ?: plain;
            *end = '\0';
        } else if (!text_equal(name, ".")) {
            end = stpcpy(stpcpy(end, "/"), name);
        }
    }
    plain[0] = '/';
    if (end == plain)
        plain[1] = '\0';
    return plain;
}

static void on_resolved(void *arg, const struct hutch_error *error,
                        const struct hutch_file_resolve_result *result)
{
    struct errand *errand = arg;

    /* To an SDK, `not_found` would be about the file. */
    if (error && error->code == HUTCH_ERR_NOT_FOUND)
        errand_refuse(errand, FAULT_UNAUTHENTICATED, "%s", error->message);
    if (!errand_has_failed(errand, error))
        errand->then(errand, errand_keep(errand, clean(result->path)));
}

void path_resolve(struct errand *errand, const char *path,
                  void (*then)(struct errand *errand, const char *path))
{
    struct hutch_file_resolve_params params = {errand->sandbox, path ?: "~", errand->user};

    errand->then = then;
    if (params.path[0] == '/' && !errand->user && strlen(path) < PATH_MAX)
        then(errand, errand_keep(errand, clean(path)));
    else
        errand_await(errand, hutch_file_resolve_async(errand->hutch, &params, on_resolved, errand));
}

void path_read(struct errand *errand, void (*then)(struct errand *errand, const char *path))
{
    const char *path = NULL;

    if (fields_read(errand, errand->body, {"path", FIELD_TEXT, &path}))
        path_resolve(errand, path, then);
}

void path_stat(struct errand *errand, const char *path, bool follow, hutch_file_stat_fn *done)
{
    struct hutch_file_stat_params params = {errand->sandbox, path, errand->user,
                                            .no_follow = !follow, .detail = true};

    errand_await(errand, hutch_file_stat_async(errand->hutch, &params, done, errand));
}

static json_t *spell_mode(const struct hutch_file *file)
{
    char text[] = "-rwxrwxrwx";

    if (file->type == HUTCH_FILE_TYPE_FOLDER || file->type == HUTCH_FILE_TYPE_LINK)
        text[0] = file->type == HUTCH_FILE_TYPE_LINK ? 'L' : 'd';
    for (unsigned i = 0; i < 9; i++) {
        if (!(file->mode & 0400U >> i))
            text[i + 1] = '-';
    }
    return json_string(text);
}

static json_t *spell_owner(const char *name, uint32_t number)
{
    return name ? json_text(name) : json_sprintf("%u", number);
}

/* A link has the type of what it leads to, if that is anything. */
json_t *path_describe(const char *path, const struct hutch_file *file)
{
    enum hutch_file_type type = file->target_type ?: file->type;

    /* clang-format off */
    return json_pack("{s:o, s:o, s:s, s:o, s:i, s:o, s:o, s:o, s:o, s:b, s:o*}",
        "name", json_text(path[1] ? strrchr(path, '/') + 1 : path),
        "path", json_text(path),
        "type", type == HUTCH_FILE_TYPE_FOLDER ? "FILE_TYPE_DIRECTORY"
              : type == HUTCH_FILE_TYPE_LINK   ? "FILE_TYPE_SYMLINK" : "FILE_TYPE_FILE",
        "size", json_sprintf("%ju", MIN(file->size, INT64_MAX)),
        "mode", (int)(file->mode & 0777),
        "permissions", spell_mode(file),
        "owner", spell_owner(file->owner, file->uid),
        "group", spell_owner(file->group, file->gid),
        "modifiedTime", json_time(file->modified_ms),
        "isSymlink", file->type == HUTCH_FILE_TYPE_LINK,
        "symlinkTarget", file->target ? json_text(file->target) : NULL);
    /* clang-format on */
}
