/*
 * ListDir. The answer is one message, in the order of a walk: each folder, and then what it holds.
 * `ahead` is a stack of what the walk has still to pass, with the next on top.
 */
#include "gateway/e2b/routes.h"

#include "base/mem.h"
#include "base/text.h"
#include "gateway/e2b/path.h"

#define LISTING_MAX (8 * MiB)

struct entry {
    char *json;   /* NULL for the rest of a folder whose first page has been read */
    char *folder; /* NULL unless it is to be entered */
    char *after;
    uint32_t depth; /* that is left below it */
};

struct walk {
    struct buf ahead, answer;
    struct entry current;
    size_t size;
    bool has_any;
};

static void entry_fini(struct entry *entry)
{
    free(entry->json);
    free(entry->folder);
    free(entry->after);
    *entry = (struct entry){0};
}

static bool pop(struct walk *walk)
{
    entry_fini(&walk->current);
    if (walk->ahead.size == 0)
        return false;
    walk->ahead.size -= sizeof walk->current;
    memcpy(&walk->current, walk->ahead.data + walk->ahead.size, sizeof walk->current);
    return true;
}

static void push(struct walk *walk, struct entry entry)
{
    buf_append(&walk->ahead, &entry, sizeof entry);
    walk->size += strlen(entry.json ?: "");
}

static void push_file(struct walk *walk, const struct hutch_file *file)
{
    const struct entry *parent = &walk->current;
    auto_free char *path =
        mem_printf("%s/%s", parent->folder[1] ? parent->folder : "", file->name ?: "?");
    json_auto_t *description = path_describe(path, file);
    bool enters = file->type == HUTCH_FILE_TYPE_FOLDER && parent->depth > 1;

    push(walk, (struct entry){mem_check(json_dumps(description, JSON_COMPACT)),
                              enters ? take_ptr(path) : NULL, NULL, parent->depth - 1});
}

static void go_on(struct errand *errand);

static void on_page(void *arg, const struct hutch_error *error,
                    const struct hutch_file_list_result *page)
{
    struct errand *errand = arg;
    struct walk *walk = errand->state;
    size_t count = page ? page->entries.count : 0;

    /* A folder further down may have gone meanwhile. */
    if (errand_has_failed(errand, walk->has_any ? unless(error, HUTCH_ERR_NOT_FOUND) : error))
        return;
    if (count > 0 && page->more)
        push(walk,
             (struct entry){NULL, mem_strdup(walk->current.folder),
                            mem_strdup(page->entries.items[count - 1]->name), walk->current.depth});
    while (count > 0 && walk->size <= LISTING_MAX)
        push_file(walk, page->entries.items[--count]);
    if (walk->size > LISTING_MAX)
        errand_refuse(errand, FAULT_TOO_LARGE, "the listing is over %llu MiB; ask for less depth",
                      LISTING_MAX / MiB);
    else if (errand_weigh(errand, 2 * walk->size))
        go_on(errand);
}

static void go_on(struct errand *errand)
{
    struct walk *walk = errand->state;

    while (pop(walk)) {
        struct hutch_file_list_params params = {errand->sandbox, walk->current.folder, errand->user,
                                                walk->current.after, .detail = true};

        if (walk->current.json) {
            buf_printf(&walk->answer, "%s%s", walk->has_any ? "," : "", walk->current.json);
            walk->has_any = true;
        }
        if (params.path) {
            errand_await(errand, hutch_file_list_async(errand->hutch, &params, on_page, errand));
            return;
        }
    }
    buf_printf(&walk->answer, "]}");
    exchange_answer(errand->exchange, 200, "application/json", walk->answer.data,
                    walk->answer.size);
}

static void on_free(struct errand *errand)
{
    struct walk *walk = errand->state;

    while (pop(walk))
        continue;
    buf_fini(&walk->ahead);
    buf_fini(&walk->answer);
}

static void begin(struct errand *errand, const char *path)
{
    struct walk *walk = errand->state;

    buf_printf(&walk->answer, "{\"entries\":[");
    push(walk, (struct entry){.folder = mem_strdup(path), .depth = walk->current.depth ?: 1});
    go_on(errand);
}

void envd_list_dir(struct errand *errand)
{
    struct walk *walk = errand_new_state(errand, struct walk);
    const char *path = NULL;

    errand->on_free = on_free;
    if (fields_read(errand, errand->body, {"path", FIELD_TEXT, &path},
                    {"depth", FIELD_COUNT, &walk->current.depth}))
        path_resolve(errand, path, begin);
}
