#include "sandbox/template.h"

#include "base/clock.h"
#include "base/fs.h"
#include "base/log.h"
#include "base/mem.h"
#include "base/text.h"
#include "rpc/value.h"
#include "sandbox/host.h"
#include "sandbox/machine.h"
#include "sandbox/startup.h"
#include "store/snapshot.h"

#include <stdio.h>
#include <sys/stat.h>

#define TEMPLATE_KEY_SIZE 34
/* Checksums cannot show that a template never worked. */
#define FAILED_RESTORES_MAX 3

struct template_entry {
    struct templates *templates;
    char key[TEMPLATE_KEY_SIZE];
    char *folder, *draft;
    bool on_disk, ready, withheld;
    unsigned failed_restores; /* in a row */
    struct list node, users;

    /* What to build. A template that was only found on disk learns this from its first user. */
    char *image_path;
    char image_digest[DIGEST_SIZE];
    struct vmm_size size;
    const struct authority *authority;
    struct hutch_image_config *config; /* if it has a start command */

    struct op op;
    struct machine *machine;
    struct startup startup;
    bool second_boot;
    uint64_t began_us;
};

static void prepare(struct template_entry *entry);

static struct template_entry *entry_of(struct op *op)
{
    return container_of(op, struct template_entry, op);
}

static bool is_busy(const struct template_entry *entry)
{
    return entry->withheld || op_busy(&entry->op);
}

static struct template_entry *entry_new(struct templates *templates, const char *key)
{
    struct template_entry *entry = mem_new(struct template_entry);

    entry->templates = templates;
    snprintf(entry->key, sizeof entry->key, "%s", key);
    entry->folder = mem_printf("%s/%s", templates->folder, key);
    entry->draft = mem_printf("%s/draft-%s", templates->folder, key);
    list_init(&entry->users);
    op_init(&entry->op, &templates->host->engine, entry->key);
    map_put(&templates->by_key, map_text(entry->key), entry);
    list_append(&templates->by_use, &entry->node);
    return entry;
}

static void entry_free(struct template_entry *entry)
{
    map_take(&entry->templates->by_key, map_text(entry->key));
    list_remove(&entry->node);
    rpc_value_free(entry->config);
    free(entry->image_path);
    free(entry->folder);
    free(entry->draft);
    free(entry);
}

/* Steps. */

static int verify(struct op *op, struct error *err)
{
    struct template_entry *entry = entry_of(op);

    if (snapshot_verify(entry->folder, true, err) == 0)
        return 0;
    if (access(entry->folder, F_OK) == 0)
        log_warn("template is damaged", "template", entry->key, "error", err->message);
    return -1;
}

static int erase(struct op *op, struct error *err)
{
    return fs_remove(entry_of(op)->folder, err);
}

static int erase_draft(struct op *op, struct error *err)
{
    return fs_remove(entry_of(op)->draft, err);
}

static void on_machine_failure(void *entry, const struct error *err)
{
    op_cancel(&((struct template_entry *)entry)->op, err);
}

static void boot(struct op *op)
{
    struct template_entry *entry = entry_of(op);

    entry->machine = machine_new(entry->templates->host, entry->size, on_machine_failure, entry);
    machine_boot(entry->machine, entry->image_path, entry->authority, op);
}

static void set_up(struct op *op)
{
    struct template_entry *entry = entry_of(op);

    if (entry->config)
        startup_set_up(entry->machine, entry->config, op);
    else
        op_done(op, NULL);
}

static void start(struct op *op)
{
    struct template_entry *entry = entry_of(op);

    if (entry->config)
        startup_run(&entry->startup, entry->machine, entry->config->start, op);
    else
        op_done(op, NULL);
}

static void stop_starting(struct op *op)
{
    startup_cancel(&entry_of(op)->startup);
}

static void save(struct op *op)
{
    struct template_entry *entry = entry_of(op);

    machine_save(entry->machine, entry->draft, op);
}

static void forget_machine(struct op *op)
{
    machine_forget(entry_of(op)->machine);
}

static void retire(struct op *op)
{
    machine_destroy(entry_of(op)->machine, &op->err, op);
}

static int publish(struct op *op, struct error *err)
{
    struct template_entry *entry = entry_of(op);

    if (snapshot_seal(entry->draft, machine_describe(entry->machine, entry->image_digest), err) < 0)
        return -1;
    return snapshot_publish(entry->draft, entry->folder, err);
}

/* clang-format off */
static const struct step check_steps[] = {
    {"verify", .work = verify},
};

static const struct step build_steps[] = {
    {"clear",   .work = erase, .undo_work = erase_draft},
    {"boot",    .run = boot, .cancel = forget_machine, .undo = retire},
    {"setup",   .run = set_up, .cancel = forget_machine},
    {"start",   .run = start, .cancel = stop_starting},
    {"save",    .run = save, .cancel = forget_machine},
    {"retire",  .run = retire},
    {"publish", .work = publish, .undo_work = erase},
};

static const struct step evict_steps[] = {
    {"evict", .work = erase},
};
/* clang-format on */

/* Outcomes. */

static bool is_awaited(const struct template_entry *entry)
{
    list_each (use, &entry->users, struct template_use, node) {
        if (use->waiter)
            return true;
    }
    return false;
}

static const struct hutch_logs *copy_logs(struct template_entry *entry)
{
    struct hutch_logs logs = machine_logs(entry->machine);
    const char *step = entry->machine->failed_step ?: entry->op.failed_step;
    auto_buf struct buf console = {0};

    buf_append(&console, logs.console.data, logs.console.size);
    buf_append(&console, entry->startup.output.data, entry->startup.output.size);
    logs.console = (struct hutch_bytes){console.data, console.size};
    logs.failure = &(struct hutch_failure){.step = step};
    return rpc_value_copy(&rpc_type_logs, &logs);
}

static void answer(struct template_entry *entry, const struct error *err)
{
    entry->ready = entry->on_disk = !err;
    list_each (use, &entry->users, struct template_use, node) {
        if (!use->waiter)
            continue;
        use->folder = err ? NULL : entry->folder;
        use->booted = entry->machine != NULL;
        use->logs = err && entry->machine ? copy_logs(entry) : NULL;
        op_done(take_ptr(use->waiter), err);
    }
}

static void on_evicted(struct op *op, const struct error *err)
{
    if (list_empty(&entry_of(op)->users))
        entry_free(entry_of(op));
    else
        prepare(entry_of(op));
}

static void evict(struct template_entry *entry)
{
    entry->ready = entry->on_disk = false;
    op_start(&entry->op, PLAN(evict_steps, "template.evict"), on_evicted);
}

static void trim(struct templates *templates)
{
    size_t count = 0;

    list_each (entry, &templates->by_use, struct template_entry, node)
        count += entry->on_disk;
    list_each (entry, &templates->by_use, struct template_entry, node) {
        if (!list_empty(&entry->users) || is_busy(entry))
            continue;
        if (!entry->on_disk) {
            entry_free(entry);
        } else if (count > templates->host->settings->templates) {
            evict(entry);
            count--;
        }
    }
}

/* A fault of the emulator's can make a guest panic, and that is no reason to fail its image. */
static bool deserves_second_boot(const struct template_entry *entry, const struct error *err)
{
    return err && text_equal(entry->op.failed_step, "boot") && entry->machine->vmm.panicked &&
           !entry->second_boot;
}

static void on_built(struct op *op, const struct error *err)
{
    struct template_entry *entry = entry_of(op);
    bool again = deserves_second_boot(entry, err) && is_awaited(entry);

    if (again)
        log_warn("template will be booted again", "template", entry->key, "error", err->message);
    if (!err)
        log_info("template built", "template", entry->key, "ms",
                 log_number((clock_steady_us() - entry->began_us) / 1000));

    entry->second_boot = again;
    entry->failed_restores = 0;
    /* Whoever came after the build was given up gets a new one. */
    if (!err || (err->code != HUTCH_ERR_CANCELLED && !again))
        answer(entry, err);
    buf_fini(&entry->startup.output);
    machine_free(take_ptr(entry->machine), err);

    if (is_awaited(entry))
        prepare(entry);
    else
        trim(entry->templates);
}

static void on_checked(struct op *op, const struct error *err)
{
    struct template_entry *entry = entry_of(op);

    if (!err && entry->failed_restores < FAILED_RESTORES_MAX) {
        answer(entry, NULL);
    } else if (is_awaited(entry)) {
        entry->on_disk = false;
        entry->began_us = clock_steady_us();
        op_start(op, PLAN(build_steps, "template.build"), on_built);
    }
    trim(entry->templates);
}

static void prepare(struct template_entry *entry)
{
    op_start(&entry->op, PLAN(check_steps, "template.check"), on_checked);
}

/* Use. */

static void template_key(const struct templates *templates, const struct image *image,
                         struct vmm_size size, char key[TEMPLATE_KEY_SIZE])
{
    auto_free char *facts =
        mem_printf("%s %u %u %u %s", image_essence(image), size.cpus, size.memory_mib,
                   size.disk_mib, templates->host->egress.authorities.current->id);
    char digest[DIGEST_SIZE];

    digest_bytes(facts, strlen(facts), digest);
    snprintf(key, TEMPLATE_KEY_SIZE, "%s-%s", templates->prefix, digest);
}

void template_acquire(struct templates *templates, struct template_use *use,
                      const struct image *image, struct vmm_size size, struct op *op)
{
    char key[TEMPLATE_KEY_SIZE];
    struct template_entry *entry;

    template_key(templates, image, size, key);
    entry = map_get(&templates->by_key, map_text(key)) ?: entry_new(templates, key);
    if (!entry->image_path) {
        entry->image_path = mem_strdup(image->path);
        memcpy(entry->image_digest, image->digest, DIGEST_SIZE);
        entry->size = size;
        if (image->start)
            entry->config = rpc_value_copy(&rpc_type_image_config, image->info->config);
        entry->authority = templates->host->egress.authorities.current;
    }
    list_remove(&entry->node);
    list_append(&templates->by_use, &entry->node);

    *use = (struct template_use){.authority = entry->authority, .entry = entry, .waiter = op};
    list_append(&entry->users, &use->node);
    if (entry->ready && !entry->withheld) {
        use->folder = entry->folder;
        op_done(take_ptr(use->waiter), NULL);
    } else if (!is_busy(entry)) {
        prepare(entry);
    }
}

void template_release(struct template_use *use, const struct error *failure)
{
    struct template_entry *entry = take_ptr(use->entry);
    struct error why;

    if (!entry)
        return;
    list_remove(&use->node);
    rpc_value_free(take_ptr(use->logs));
    use->waiter = NULL;
    if (use->folder && !failure)
        entry->failed_restores = 0;
    /* A full disk or a slow host is no reason to throw away what may not be rebuilt. */
    if (use->folder && failure) {
        entry->ready = false;
        entry->failed_restores += failure->code == HUTCH_ERR_SANDBOX_FAILED;
    }
    if (entry->machine && !is_awaited(entry)) {
        (void)error_set(&why, HUTCH_ERR_CANCELLED, "nobody is waiting for the template");
        op_cancel(&entry->op, &why);
    }
    trim(entry->templates);
}

/* Offers. */

void template_offer_begin(struct template_offer *offer, struct templates *templates, bool withhold)
{
    *offer =
        (struct template_offer){mem_zalloc((templates->by_key.count + 1) * sizeof *offer->items)};
    list_each (entry, &templates->by_use, struct template_entry, node) {
        if (!entry->on_disk || !list_empty(&entry->users) || is_busy(entry))
            continue;
        entry->withheld = withhold;
        offer->items[offer->count++] = (struct offered_template){
            .folder = mem_strdup(entry->folder), .entry = withhold ? entry : NULL};
    }
}

void template_offer_sift(struct template_offer *offer)
{
    for (size_t i = 0; i < offer->count; i++) {
        struct stat memory;

        offer->items[i].pinned =
            stat(fs_path("%s/memory", offer->items[i].folder), &memory) == 0 && memory.st_nlink > 1;
    }
}

bool template_offer_remove_next(struct template_offer *offer, struct error *err)
{
    for (size_t i = 0; i < offer->count; i++) {
        struct offered_template *item = &offer->items[i];

        if (item->pinned || item->removed)
            continue;
        item->removed = true;
        offer->failed = fs_remove(item->folder, err) < 0;
        return !offer->failed;
    }
    return false;
}

static void take_back(struct template_entry *entry, bool removed)
{
    entry->withheld = false;
    if (removed) {
        log_info("template removed", "template", entry->key);
        entry->ready = entry->on_disk = false;
    }
    if (entry->ready)
        answer(entry, NULL);
    else if (is_awaited(entry))
        prepare(entry);
    trim(entry->templates);
}

void template_offer_end(struct template_offer *offer)
{
    for (size_t i = 0; i < offer->count; i++) {
        if (offer->items[i].entry)
            take_back(offer->items[i].entry, offer->items[i].removed);
        free(offer->items[i].folder);
    }
    free(offer->items);
    *offer = (struct template_offer){0};
}

/* The collection. */

void templates_init(struct templates *templates, struct host *host)
{
    templates->host = host;
    templates->folder = mem_printf("%s/templates", host->settings->state_dir);
    list_init(&templates->by_use);
}

static int found_on_disk(void *arg, const char *name, struct error *err)
{
    struct templates *templates = arg;

    if (!text_starts(name, templates->prefix) || strlen(name) != TEMPLATE_KEY_SIZE - 1)
        return fs_remove(fs_path("%s/%s", templates->folder, name), err);
    entry_new(templates, name)->on_disk = true;
    return 0;
}

int templates_load(struct templates *templates, struct error *err)
{
    const struct host *host = templates->host;
    auto_free char *facts =
        mem_printf("%d %s %s %s %d %s %s", VMM_LAYOUT, host->boot.digest, host->vmm.name,
                   host->vmm.version, host->vmm.isolation, host->vmm.cpu, host->vmm.system.release);
    char digest[DIGEST_SIZE];

    digest_bytes(facts, strlen(facts), digest);
    snprintf(templates->prefix, sizeof templates->prefix, "%s", digest);
    if (fs_make_dirs(templates->folder, 0700, err) < 0)
        return -1;
    return fs_each(templates->folder, found_on_disk, templates, err);
}

bool templates_idle(const struct templates *templates)
{
    list_each (entry, &templates->by_use, struct template_entry, node) {
        if (is_busy(entry))
            return false;
    }
    return true;
}

void templates_fini(struct templates *templates)
{
    list_each (entry, &templates->by_use, struct template_entry, node)
        entry_free(entry);
    map_fini(&templates->by_key);
    free(templates->folder);
}
