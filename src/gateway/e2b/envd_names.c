/* The routes that describe or change one name in the file system. */
#include "gateway/e2b/routes.h"

#include "base/mem.h"
#include "gateway/e2b/path.h"

#include <libgen.h>

struct names {
    const char *path;   /* what the answer describes */
    const char *source; /* of a move */
};

static void on_entry(void *arg, const struct hutch_error *error, const struct hutch_file *file)
{
    struct errand *errand = arg;
    const struct names *names = errand->state;

    if (!errand_has_failed(errand, error))
        errand_reply(errand, 200, json_pack("{s:o}", "entry", path_describe(names->path, file)));
}

static void describe(struct errand *errand)
{
    const struct names *names = errand->state;

    path_stat(errand, names->path, false, on_entry);
}

static void make_folders(struct errand *errand, const char *path, hutch_file_mkdir_fn *done)
{
    struct hutch_file_mkdir_params params = {errand->sandbox, path, errand->user, .parents = true};

    errand_await(errand, hutch_file_mkdir_async(errand->hutch, &params, done, errand));
}

/* Stat */

static void stat_it(struct errand *errand, const char *path)
{
    errand_new_state(errand, struct names)->path = path;
    describe(errand);
}

void envd_stat(struct errand *errand)
{
    path_read(errand, stat_it);
}

/* MakeDir */

static void on_made(void *arg, const struct hutch_error *error, const struct hutch_file *file)
{
    if (!errand_has_failed(arg, error))
        describe(arg);
}

static void on_looked(void *arg, const struct hutch_error *error, const struct hutch_file *file)
{
    struct errand *errand = arg;
    const struct names *names = errand->state;

    if (errand_has_failed(errand, unless(error, HUTCH_ERR_NOT_FOUND)))
        return;
    if (!file)
        make_folders(errand, names->path, on_made);
    else if (file->type == HUTCH_FILE_TYPE_FOLDER)
        errand_refuse(errand, FAULT_EXISTS, "the folder %s exists", names->path);
    else
        errand_refuse(errand, FAULT_INVALID, "%s exists, and is not a folder", names->path);
}

static void look(struct errand *errand, const char *path)
{
    errand_new_state(errand, struct names)->path = path;
    path_stat(errand, path, true, on_looked);
}

void envd_make_dir(struct errand *errand)
{
    path_read(errand, look);
}

/* Move */

static void on_moved(void *arg, const struct hutch_error *error, const struct hutch_empty *empty)
{
    on_made(arg, error, NULL);
}

static void on_way_made(void *arg, const struct hutch_error *error, const struct hutch_file *file)
{
    struct errand *errand = arg;
    const struct names *names = errand->state;
    struct hutch_file_rename_params params = {errand->sandbox, names->source, errand->user,
                                              names->path};

    if (!errand_has_failed(errand, error))
        errand_await(errand, hutch_file_rename_async(errand->hutch, &params, on_moved, errand));
}

static void make_way(struct errand *errand, const char *destination)
{
    auto_free char *copy = mem_strdup(destination);
    struct names *names = errand->state;

    names->path = destination;
    make_folders(errand, dirname(copy), on_way_made);
}

static void resolve_destination(struct errand *errand, const char *source)
{
    struct names *names = errand->state;

    names->source = source;
    path_resolve(errand, names->path, make_way);
}

void envd_move(struct errand *errand)
{
    struct names *names = errand_new_state(errand, struct names);

    if (fields_read(errand, errand->body, {"source", FIELD_TEXT, &names->source, true},
                    {"destination", FIELD_TEXT, &names->path, true}))
        path_resolve(errand, names->source, resolve_destination);
}

/* Remove */

static void on_removed(void *arg, const struct hutch_error *error, const struct hutch_empty *empty)
{
    if (!errand_has_failed(arg, unless(error, HUTCH_ERR_NOT_FOUND)))
        errand_reply(arg, 200, json_object());
}

static void remove_all(struct errand *errand, const char *path)
{
    struct hutch_file_remove_params params = {errand->sandbox, path, errand->user,
                                              .recursive = true};

    errand_await(errand, hutch_file_remove_async(errand->hutch, &params, on_removed, errand));
}

/* Here a missing path is not the home. */
void envd_remove(struct errand *errand)
{
    const char *path;

    if (fields_read(errand, errand->body, {"path", FIELD_TEXT, &path, true}))
        path_resolve(errand, path, remove_all);
}
