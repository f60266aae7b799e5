#include "sandbox/space.h"

#include "base/fs.h"
#include "base/mem.h"
#include "base/text.h"
#include "sandbox/sandbox.h"
#include "tree/ledger.h"

#include <fnmatch.h>

/* The ledger's owners are the parts, then the kinds of snapshot. Nobody is shown owner 0. */
#define HIDDEN 0
#define PART(name) HUTCH_SPACE_PART_##name
#define FIRST_KIND 16

struct survey {
    struct job job;
    const struct settings *settings;
    char *tenant;
    bool is_operator;
    space_done_fn *done;
    void *arg;

    struct map owners; /* by path: of a machine's or snapshot's folder, or an image's file */
    struct ledger ledger;
    struct fs_space space;
};

static void assign(struct survey *survey, const char *path, uintptr_t owner)
{
    map_take(&survey->owners, map_text(path));
    map_put(&survey->owners, map_text(path), (void *)owner); /* NOLINT(performance-no-int-to-ptr) */
}

/* Goes by the first two names in the path, or else by all of it. */
static unsigned assigned(const struct survey *survey, const char *path)
{
    const char *second = path[0] ? strchr(path + 1, '/') : NULL;
    size_t size = second ? (size_t)(strchrnul(second + 1, '/') - path) : 0;

    return (unsigned)(uintptr_t)(map_get(&survey->owners, path, size)
                                     ?: map_get(&survey->owners, map_text(path)));
}

static unsigned shared_part(const struct survey *survey, const char *path)
{
    static const struct {
        const char *pattern;
        unsigned part;
    } parts[] = {
        {"/images/*", PART(IMAGES)},      {"/templates/*", PART(TEMPLATES)},
        {"/machines/*", PART(POOLS)},     {"/" STORE_FILE "*", PART(DATABASES)},
        {"/events.db*", PART(DATABASES)},
    };
    const char *audit = survey->settings->audit.file;

    for (size_t i = 0; i < ARRAY_SIZE(parts); i++) {
        if (fnmatch(parts[i].pattern, path, 0) == 0)
            return parts[i].part;
    }
    return audit && audit[0] && path[0] && text_starts(path + 1, audit) ? PART(LOGS) : PART(OTHER);
}

static unsigned part_of_machine(const char *file)
{
    if (text_equal(file, "disk"))
        return PART(DISKS);
    if (text_equal(file, "base") || text_equal(file, "memory") || text_equal(file, "state"))
        return PART(MEMORY);
    if (text_equal(file, "console") || text_equal(file, "errors") || text_equal(file, "log"))
        return PART(LOGS);
    return PART(OTHER);
}

static unsigned owner_of(void *arg, const char *path)
{
    const struct survey *survey = arg;
    unsigned owner = assigned(survey, path);
    bool own = owner != HIDDEN && owner != PART(TENANTS);

    if (!own && !survey->is_operator)
        return HIDDEN;
    if (text_equal(basename(path), "image"))
        return PART(IMAGES);
    if (owner != PART(DISKS))
        return owner ?: shared_part(survey, path);
    owner = part_of_machine(basename(path));
    return owner != PART(OTHER) || survey->is_operator ? owner : HIDDEN;
}

static int measure(struct job *job, struct error *err)
{
    struct survey *survey = container_of(job, struct survey, job);
    const char *state_dir = survey->settings->state_dir;
    auto_images struct list images = LIST_INITIALIZER(images);

    if (image_list(state_dir, survey->tenant, &images, err) < 0)
        return -1;
    list_each (image, &images, struct image, node) {
        if (!image->info->stock)
            assign(survey, image->path + strlen(state_dir), PART(IMAGES));
    }
    return ledger_draw_up(&survey->ledger, state_dir, err)
               ?: fs_measure(state_dir, &survey->space, err);
}

static void answer(const struct survey *survey)
{
    const struct ledger *ledger = &survey->ledger;
    struct hutch_space_row rows[LEDGER_OUTSIDE];
    const struct hutch_space_row *items[LEDGER_OUTSIDE];
    struct hutch_space_usage_result result = {
        .rows = {items},
        .total_bytes = ledger_held(ledger, ~(LEDGER_SET(HIDDEN) | LEDGER_SET(LEDGER_OUTSIDE))),
        .reflinks = ledger->reflinks,
    };

    for (unsigned owner = HIDDEN + 1; owner < LEDGER_OUTSIDE; owner++) {
        uint64_t held = ledger_held(ledger, LEDGER_SET(owner));
        uint64_t exclusive = ledger_exclusive(ledger, LEDGER_SET(owner));

        rows[owner] = (struct hutch_space_row){owner < FIRST_KIND ? owner : PART(SNAPSHOTS),
                                               owner < FIRST_KIND ? 0 : owner - FIRST_KIND,
                                               exclusive, held - exclusive};
        if (held > 0)
            items[result.rows.count++] = &rows[owner];
    }
    if (survey->is_operator) {
        result.size_bytes = survey->space.size;
        result.free_bytes = survey->space.free;
        result.reserve_bytes = survey->settings->capacity.disk_reserve_mib * MiB;
    }
    survey->done(survey->arg, NULL, &result);
}

static void on_measured(struct job *job, const struct error *err)
{
    auto_free struct survey *survey = container_of(job, struct survey, job);

    if (err)
        survey->done(survey->arg, err, NULL);
    else
        answer(survey);
    map_fini(&survey->owners);
    ledger_fini(&survey->ledger);
    free(survey->tenant);
}

void space_measure(struct host *host, struct space_viewer viewer, space_done_fn *done, void *arg)
{
    struct survey *survey = mem_new(struct survey);

    *survey = (struct survey){
        {measure, on_measured, viewer.due_us},
        host->settings,
        mem_strdup(viewer.actor.tenant),
        viewer.is_operator,
        done,
        arg,
        .ledger = {owner_of, survey, host->vmm.reflinks},
    };
    list_each (sandbox, &host->sandboxes.all, struct sandbox, node) {
        if (sandbox->machine)
            assign(survey, fs_path("/machines/%s", sandbox->machine->vmm.id),
                   text_equal(sandbox->info->tenant, survey->tenant) ? PART(DISKS) : PART(TENANTS));
    }
    list_each (snapshot, &host->snapshots.all, struct snapshot, node) {
        const struct hutch_snapshot *info = snapshot->info;

        assign(survey, fs_path("/snapshots/%s", info->id),
               text_equal(info->tenant, survey->tenant) ? FIRST_KIND + info->kind : PART(TENANTS));
    }
    workers_submit(host->clerks, &survey->job);
}
