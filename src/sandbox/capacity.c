#include "sandbox/capacity.h"

#include "base/fs.h"
#include "sandbox/host.h"

#include <inttypes.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/sysinfo.h>

#define SAMPLE_EVERY_S 1.0
/* What a new machine is taken to use until the next sample shows the truth. */
#define FIRST_MEMORY_MIB 64
#define FIRST_DISK_MIB 8
/* With less free than this, a guest could not even write out its disk for a snapshot. */
#define DISK_FULL_MIB 16

static const struct {
    const char *unit, *setting;
} resources[] = {
    [RESOURCE_MACHINES] = {"sandboxes", "sandboxes"},
    [RESOURCE_CPUS] = {"CPUs", "cpu_overcommit"},
    [RESOURCE_MEMORY] = {"MiB of memory", "memory_overcommit"},
    [RESOURCE_DISK] = {"MiB of disk", "disk_overcommit"},
};

static void measure(struct capacity *capacity, struct claim *claim, struct vmm_size size)
{
    claim->capacity = capacity;
    claim->amounts[RESOURCE_MACHINES] = 1;
    claim->amounts[RESOURCE_CPUS] = size.cpus;
    claim->amounts[RESOURCE_MEMORY] = vmm_footprint_mib(&capacity->host->vmm, size);
    claim->amounts[RESOURCE_DISK] = size.disk_mib;
}

static int check_size(const struct claim *claim, struct error *err)
{
    const struct capacity *capacity = claim->capacity;

    for (size_t i = 0; i < RESOURCES; i++) {
        if (claim->amounts[i] > capacity->budgets[i].limit)
            return error_set(err, HUTCH_ERR_TOO_LARGE,
                             "it needs %" PRIu64 " %s, and this host offers %" PRIu64
                             " in all; ask for less, or raise %s under [capacity]",
                             claim->amounts[i], resources[i].unit, capacity->budgets[i].limit,
                             resources[i].setting);
    }
    return 0;
}

int capacity_check_size(struct capacity *capacity, struct vmm_size size, struct error *err)
{
    struct claim claim;

    measure(capacity, &claim, size);
    return check_size(&claim, err);
}

static int check_fit(const struct claim *claim, struct error *err)
{
    const struct capacity *capacity = claim->capacity;

    if (check_size(claim, err) < 0 || host_check_open(capacity->host, err) < 0)
        return -1;
    for (size_t i = 0; i < RESOURCES; i++) {
        const struct hutch_budget *budget = &capacity->budgets[i];
        uint64_t taken = budget->used + (claim->pooled ? budget->pooled : 0);

        if (taken + claim->amounts[i] > budget->limit)
            return error_set(err, HUTCH_ERR_NO_CAPACITY,
                             "no room: %" PRIu64 " of %" PRIu64
                             " %s are taken, and it needs %" PRIu64,
                             taken, budget->limit, resources[i].unit, claim->amounts[i]);
    }
    if (capacity->memory_free_mib < FIRST_MEMORY_MIB)
        return error_set(err, HUTCH_ERR_NO_CAPACITY, "no room: free memory is down to the reserve");
    if (capacity->disk_free_mib < FIRST_DISK_MIB)
        return error_set(err, HUTCH_ERR_NO_CAPACITY,
                         "no room: free disk space is down to the reserve");
    return 0;
}

static void set_held(struct claim *claim, bool held)
{
    for (size_t i = 0; i < RESOURCES; i++) {
        struct hutch_budget *budget = &claim->capacity->budgets[i];

        *(claim->pooled ? &budget->pooled : &budget->used) +=
            held ? claim->amounts[i] : -claim->amounts[i];
    }
    claim->held = held;
}

static int admit(struct claim *claim, struct error *err)
{
    if (check_fit(claim, err) < 0)
        return -1;
    set_held(claim, true);
    claim->capacity->memory_free_mib -= FIRST_MEMORY_MIB;
    claim->capacity->disk_free_mib -= FIRST_DISK_MIB;
    return 0;
}

static void stop_waiting(struct claim *claim)
{
    list_remove(&claim->node);
    ev_timer_stop(claim->capacity->host->loop, &claim->patience);
}

/* In order, but one that is still too large does not hold up those behind it. */
static void serve_waiting(struct capacity *capacity)
{
    struct error err;

    list_each (claim, &capacity->waiting, struct claim, node) {
        if (admit(claim, &err) == 0) {
            stop_waiting(claim);
            op_done(claim->waiter, NULL);
        }
    }
    pools_review(&capacity->host->pools);
}

static void on_patience_lost(struct ev_loop *loop, ev_timer *watcher, int events)
{
    struct claim *claim = container_of(watcher, struct claim, patience);
    struct error err;

    stop_waiting(claim);
    op_done(claim->waiter, admit(claim, &err) < 0 ? &err : NULL);
}

void capacity_end_waits(struct capacity *capacity)
{
    list_each (claim, &capacity->waiting, struct claim, node)
        on_patience_lost(capacity->host->loop, &claim->patience, EV_TIMER);
}

static void sample_now(struct capacity *capacity);

#define QUOTA_AMOUNTS(size)                                                                        \
    (uint64_t[QUOTAS])                                                                             \
    {                                                                                              \
        [QUOTA_RUNNING] = 1, [QUOTA_CPUS] = (size).cpus, [QUOTA_MEMORY] = (size).memory_mib * MiB  \
    }

void capacity_request(struct capacity *capacity, struct claim *claim, struct vmm_size size,
                      uint32_t wait_ms, struct op *op)
{
    struct tenants *tenants = &capacity->host->tenants;
    bool short_of_disk = capacity->disk_free_mib < FIRST_DISK_MIB;
    struct error err;

    if (tenants_check(tenants, claim->tenant, QUOTA_AMOUNTS(size), &err) < 0) {
        op_done(op, &err);
        return;
    }
    holding_set(&claim->holding, tenants, claim->tenant, QUOTA_AMOUNTS(size));
    measure(capacity, claim, size);
    if (admit(claim, &err) == 0) {
        op_done(op, NULL);
    } else if ((wait_ms == 0 && !short_of_disk) || err.code != HUTCH_ERR_NO_CAPACITY) {
        op_done(op, &err);
    } else {
        claim->waiter = op;
        list_insert_by(&capacity->waiting, claim, struct claim, node, due_us);
        ev_timer_init(&claim->patience, on_patience_lost, wait_ms / 1e3, 0);
        claim->due_round = short_of_disk ? capacity->round + 1 : 0;
        if (short_of_disk)
            sample_now(capacity);
        else
            ev_timer_start(capacity->host->loop, &claim->patience);
    }
    /* Under churn the estimates pile up, though machines end as fast as they start. */
    if (capacity->memory_free_mib < (int64_t)capacity->sample.memory_free_mib / 2)
        sample_now(capacity);
}

int capacity_borrow(struct capacity *capacity, struct claim *claim, struct vmm_size size,
                    struct error *err)
{
    measure(capacity, claim, size);
    claim->pooled = true;
    if (!list_empty(&capacity->waiting))
        return error_set(err, HUTCH_ERR_NO_CAPACITY, "no room: creates are waiting");
    /* Well clear of the mark at which it would have to give the machine back. */
    if (capacity->memory_free_mib < 4LL * FIRST_MEMORY_MIB)
        return error_set(err, HUTCH_ERR_NO_CAPACITY, "no room: free memory is near the reserve");
    return admit(claim, err);
}

void capacity_impose(struct capacity *capacity, struct claim *claim, struct vmm_size size)
{
    holding_set(&claim->holding, &capacity->host->tenants, claim->tenant, QUOTA_AMOUNTS(size));
    measure(capacity, claim, size);
    set_held(claim, true);
}

void capacity_release(struct claim *claim)
{
    holding_clear(&claim->holding);
    if (list_linked(&claim->node))
        stop_waiting(claim);
    if (!claim->held)
        return;
    set_held(claim, false);
    serve_waiting(claim->capacity);
}

void capacity_take_room(struct claim *claim, struct room room, struct op *op)
{
    claim->room = room;
    claim->room.waiter = op;
    list_append(&claim->capacity->rooms, &claim->room.node);
    sample_now(claim->capacity);
}

void capacity_return_room(struct claim *claim)
{
    claim->capacity->rooms_mib -= claim->room.held_mib;
    claim->room.held_mib = 0;
}

/* The need is an upper bound, so whoever may use the reserve is left to try. */
static int grant_room(struct capacity *capacity, struct room *room, struct error *err)
{
    uint64_t free_mib = capacity->sample.disk_free_mib;

    if (room->optional && free_mib < capacity->rooms_mib + room->need_mib)
        return error_set(err, HUTCH_ERR_NO_SPACE,
                         "skipped, as it could take the disk below its reserve; see 'hutch df'");
    if (capacity->sample.disk_full)
        return error_set(err, HUTCH_ERR_NO_SPACE, "the host's disk is full; see 'hutch df'");
    room->held_mib = room->need_mib;
    capacity->rooms_mib += room->held_mib;
    return 0;
}

bool capacity_is_tight(const struct capacity *capacity)
{
    for (size_t i = 0; i < RESOURCES; i++) {
        if (capacity->budgets[i].used + capacity->budgets[i].pooled > capacity->budgets[i].limit)
            return true;
    }
    return capacity->sample.memory_free_mib < FIRST_MEMORY_MIB;
}

struct hutch_capacity_result capacity_report(const struct capacity *capacity)
{
    struct hutch_capacity_result report = {
        .sandboxes = &capacity->budgets[RESOURCE_MACHINES],
        .cpus = &capacity->budgets[RESOURCE_CPUS],
        .memory_mib = &capacity->budgets[RESOURCE_MEMORY],
        .disk_mib = &capacity->budgets[RESOURCE_DISK],
        .memory_free_mib = capacity->sample.memory_free_mib,
        .disk_free_mib = capacity->sample.disk_free_mib,
    };

    list_each (claim, &capacity->waiting, struct claim, node)
        report.waiting++;
    return report;
}

/* Sampling. Each figure is what is left after the reserve. */

static uint64_t beyond(uint64_t amount, uint64_t reserve)
{
    return amount - MIN(amount, reserve);
}

static uint64_t meminfo_mib(struct buf *meminfo, const char *key)
{
    const char *line = strstr(buf_text(meminfo), key);

    return line ? strtoull(line + strlen(key), NULL, 10) / KiB : 0;
}

/* The most that its snapshot can take. */
static uint64_t weigh(const struct room *room)
{
    const struct vmm *vmm = room->vmm;
    uint64_t mib = FIRST_DISK_MIB + (room->memory ? vmm->size.memory_mib : 0);
    struct stat disk;

    if (!vmm->host->reflinks && lstat(vmm_disk_path(vmm), &disk) == 0)
        mib += (uint64_t)disk.st_blocks * S_BLKSIZE / MiB;
    return mib;
}

/* Removes as many of the templates on offer as it takes. */
static int measure_disk(struct capacity *capacity, struct fs_space *disk, struct error *err)
{
    const struct settings *settings = capacity->host->settings;

    template_offer_sift(&capacity->offer);
    do {
        if (fs_measure(settings->state_dir, disk, err) < 0)
            return -1;
    } while (disk->free / MiB < settings->capacity.disk_reserve_mib + capacity->wanted_mib &&
             template_offer_remove_next(&capacity->offer, err));
    return 0;
}

static int take_sample(struct job *job, struct error *err)
{
    struct capacity *capacity = container_of(job, struct capacity, job);
    const struct host *host = capacity->host;
    const struct capacity_settings *settings = &host->settings->capacity;
    auto_buf struct buf meminfo = {0};
    struct fs_space disk;
    uint64_t memory_mib, memory_free_mib;

    list_each (room, &capacity->weighing, struct room, node)
        room->need_mib = weigh(room);
    if (fs_read("/proc/meminfo", 64 * KiB, &meminfo, err) < 0 ||
        measure_disk(capacity, &disk, err) < 0)
        return -1;
    memory_mib = meminfo_mib(&meminfo, "MemTotal:");
    memory_free_mib = meminfo_mib(&meminfo, "MemAvailable:");
    cgroup_parent_bound_memory(&host->vmm.cgroups, &memory_mib, &memory_free_mib);

    capacity->fresh = (struct sample){
        .memory_mib = settings->memory_mib ?: beyond(memory_mib, settings->memory_reserve_mib),
        .memory_free_mib = beyond(memory_free_mib, settings->memory_reserve_mib),
        .disk_mib = beyond(disk.size / MiB, settings->disk_reserve_mib),
        .disk_free_mib = beyond(disk.free / MiB, settings->disk_reserve_mib),
        .disk_full = disk.free < DISK_FULL_MIB * MiB,
    };
    return 0;
}

static void set_budget(struct hutch_budget *budget, uint64_t host, double overcommit)
{
    budget->host = host;
    budget->overcommit = overcommit;
    budget->limit = (uint64_t)((double)host * overcommit);
}

static void believe_sample(struct capacity *capacity)
{
    const struct capacity_settings *settings = &capacity->host->settings->capacity;
    struct hutch_budget *budgets = capacity->budgets;

    capacity->sample = capacity->fresh;
    capacity->memory_free_mib = (int64_t)capacity->sample.memory_free_mib;
    capacity->disk_free_mib = (int64_t)capacity->sample.disk_free_mib;
    set_budget(&budgets[RESOURCE_MEMORY], capacity->sample.memory_mib, settings->memory_overcommit);
    set_budget(&budgets[RESOURCE_DISK], capacity->sample.disk_mib, settings->disk_overcommit);
    serve_waiting(capacity);
}

/* If the sample falls short, has it taken again with templates to remove. Once in a round. */
static bool shed_templates(struct capacity *capacity)
{
    if (capacity->offer.items)
        return false;
    capacity->wanted_mib = FIRST_DISK_MIB;
    list_each (claim, &capacity->waiting, struct claim, node)
        capacity->wanted_mib += claim->due_round ? FIRST_DISK_MIB : 0;
    list_each (room, &capacity->weighing, struct room, node)
        capacity->wanted_mib += room->need_mib;
    if (capacity->fresh.disk_free_mib >= capacity->wanted_mib)
        return false;
    template_offer_begin(&capacity->offer, &capacity->host->templates, true);
    workers_submit(capacity->host->engine.workers, &capacity->job);
    return true;
}

/* Answers those who were waiting for this round, and begins another if anybody came too late. */
static void end_round(struct capacity *capacity)
{
    bool again = !list_empty(&capacity->rooms);
    struct error err;

    capacity->sampling = false;
    list_each (room, &capacity->weighing, struct room, node) {
        list_remove(&room->node);
        op_done(room->waiter, grant_room(capacity, room, &err) < 0 ? &err : NULL);
    }
    list_each (claim, &capacity->waiting, struct claim, node) {
        if (claim->due_round == capacity->round)
            ev_timer_start(capacity->host->loop, &claim->patience);
        again |= claim->due_round > capacity->round;
    }
    if (again)
        sample_now(capacity);
}

static void on_sampled(struct job *job, const struct error *err)
{
    struct capacity *capacity = container_of(job, struct capacity, job);
    bool wanted = !err && ev_is_active(&capacity->tick);

    if (wanted && shed_templates(capacity))
        return;
    template_offer_end(&capacity->offer);
    if (wanted)
        believe_sample(capacity);
    end_round(capacity);
}

static void sample_now(struct capacity *capacity)
{
    if (capacity->sampling)
        return;
    capacity->sampling = true;
    capacity->round++;
    capacity->round_began = ev_now(capacity->host->loop);
    list_each (room, &capacity->rooms, struct room, node) {
        list_remove(&room->node);
        list_append(&capacity->weighing, &room->node);
    }
    workers_submit(capacity->host->engine.workers, &capacity->job);
}

static void on_tick(struct ev_loop *loop, ev_timer *watcher, int events)
{
    sample_now(container_of(watcher, struct capacity, tick));
}

void capacity_init(struct capacity *capacity, struct host *host)
{
    const struct capacity_settings *settings = &host->settings->capacity;

    capacity->host = host;
    capacity->job = (struct job){.run = take_sample, .done = on_sampled};
    list_init(&capacity->waiting);
    list_init(&capacity->rooms);
    list_init(&capacity->weighing);
    ev_timer_init(&capacity->tick, on_tick, SAMPLE_EVERY_S, SAMPLE_EVERY_S);
    set_budget(&capacity->budgets[RESOURCE_MACHINES], settings->sandboxes, 1);
    set_budget(&capacity->budgets[RESOURCE_CPUS], (uint64_t)get_nprocs(), settings->cpu_overcommit);
}

void capacity_reconfigure(struct capacity *capacity)
{
    const struct capacity_settings *settings = &capacity->host->settings->capacity;
    struct hutch_budget *budgets = capacity->budgets;

    set_budget(&budgets[RESOURCE_CPUS], budgets[RESOURCE_CPUS].host, settings->cpu_overcommit);
    set_budget(&budgets[RESOURCE_MEMORY], settings->memory_mib ?: budgets[RESOURCE_MEMORY].host,
               settings->memory_overcommit);
    set_budget(&budgets[RESOURCE_DISK], budgets[RESOURCE_DISK].host, settings->disk_overcommit);
    sample_now(capacity);
}

bool capacity_lacks(const struct capacity *capacity, enum resource resource)
{
    return resource == RESOURCE_MEMORY ? capacity->sample.memory_free_mib < FIRST_MEMORY_MIB
                                       : capacity->sample.disk_free_mib < FIRST_DISK_MIB;
}

int capacity_start(struct capacity *capacity, struct error *err)
{
    if (take_sample(&capacity->job, err) < 0)
        return -1;
    ev_timer_start(capacity->host->loop, &capacity->tick);
    believe_sample(capacity);
    return 0;
}

void capacity_fini(struct capacity *capacity)
{
    ev_timer_stop(capacity->host->loop, &capacity->tick);
}
