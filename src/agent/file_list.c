/*
 * file.list. A page is the smallest names after the last one given. Unlike a position in the
 * folder, that stays right while the folder changes, and leaves nothing to keep between calls.
 */
#include "agent/routes.h"

#include "agent/errand.h"
#include "base/mem.h"
#include "tree/walk.h"

#include <fcntl.h>
#include <string.h>

#define LIMIT_DEFAULT 1000
#define LIMIT_MAX 2000
#define TEXT_MAX (512 * KiB)
#define ENTRY_TEXT_MAX (3 * (NAME_MAX + 1) + PATH_MAX)

struct page {
    struct hutch_file_list_result result;
    const struct hutch_file *items[LIMIT_MAX];
    struct hutch_file entries[LIMIT_MAX];
    char text[TEXT_MAX]; /* their names, owners and targets */
};

struct listing {
    const struct errand_job *job;
    const char *after;
    size_t limit, count;
    char *names[2 * LIMIT_MAX];
    bool more;
    struct buf out;
    struct user_names owners;
};

/* Returns 1, or 0 if it has vanished, or -1. */
static int describe(struct listing *listing, int folder, const char *name, struct hutch_file *file,
                    char target[PATH_MAX], struct error *err)
{
    const struct hutch_file_list_params *params = listing->job->params;

    if (file_inspect(folder, name, AT_SYMLINK_NOFOLLOW, file, target) < 0)
        return errno == ENOENT ? 0 : error_path(err, "cannot list %s", listing->job->path);
    file->name = name;
    if (params->detail)
        file_add_detail(folder, name, file, &listing->owners);
    return 1;
}

static int send_entry(void *arg, int folder, const char *name, struct error *err)
{
    struct listing *listing = arg;
    struct hutch_file file;
    char target[PATH_MAX];
    int found = describe(listing, folder, name, &file, target, err);

    return found <= 0 ? found : errand_put(listing->job, &listing->out, &rpc_type_file, &file, err);
}

static int compare(const void *a, const void *b)
{
    return strcmp(*(char *const *)a, *(char *const *)b);
}

static void keep_smallest(struct listing *listing)
{
    qsort(listing->names, listing->count, sizeof *listing->names, compare);
    for (; listing->count > listing->limit; listing->more = true)
        free(listing->names[--listing->count]);
}

static int consider(void *arg, int folder, const char *name, struct error *err)
{
    struct listing *listing = arg;

    if (strcmp(name, listing->after) <= 0 ||
        (listing->more && strcmp(name, listing->names[listing->limit - 1]) > 0))
        return 0;
    listing->names[listing->count++] = mem_strdup(name);
    if (listing->count == ARRAY_SIZE(listing->names))
        keep_smallest(listing);
    return 0;
}

static const char *keep_text(char **next, const char *text)
{
    char *copy = *next;

    if (!text)
        return NULL;
    *next = stpcpy(copy, text) + 1;
    return copy;
}

static int fill_page(struct listing *listing, int folder, struct error *err)
{
    struct page *page = listing->job->result;
    size_t done = 0, count = 0;
    char *text = page->text;

    for (; done < listing->count && page->text + TEXT_MAX - text > ENTRY_TEXT_MAX; done++) {
        struct hutch_file *file = &page->entries[count];
        char target[PATH_MAX];
        int found = describe(listing, folder, listing->names[done], file, target, err);

        if (found < 0)
            return -1;
        if (found) {
            file->name = keep_text(&text, file->name);
            file->target = keep_text(&text, file->target);
            file->owner = keep_text(&text, file->owner);
            file->group = keep_text(&text, file->group);
            page->items[count++] = file;
        }
    }
    page->result.entries.items = page->items;
    page->result.entries.count = count;
    page->result.more = listing->more || done < listing->count;
    return 0;
}

static int list(const struct errand_job *job, struct error *err)
{
    const struct hutch_file_list_params *params = job->params;
    const struct page *page = job->result;
    struct listing listing;

    /* A page whose names have all vanished would leave the caller nowhere to go on from. */
    do {
        auto_close int folder = open(job->path, O_RDONLY | O_DIRECTORY);

        listing = (struct listing){job, params->after ?: "", params->limit ?: LIMIT_DEFAULT};
        if (folder < 0)
            return error_path(err, "cannot list %s", job->path);
        if (walk_names(dup(folder), job->path, params->stream ? send_entry : consider, &listing,
                       err) < 0)
            return -1;
        keep_smallest(&listing);
        if (fill_page(&listing, folder, err) < 0)
            return -1;
    } while (page->result.more && page->result.entries.count == 0);
    return params->stream ? errand_flush(job, &listing.out, err) : 0;
}

void agent_file_list(struct rpc_call *call, const struct hutch_file_list_params *params)
{
    if (params->stream && (params->after || params->limit))
        rpc_refuse(call, HUTCH_ERR_INVALID_ARGUMENT, "a streamed listing has no after or limit");
    else
        errand_start(call, &(struct errand_spec){list, params, params->path, params->user,
                                                 .download = params->stream,
                                                 .result_size = sizeof(struct page)});
}
