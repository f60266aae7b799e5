#include "sandbox/host.h"

#include "base/clock.h"
#include "base/fs.h"
#include "base/mem.h"
#include "base/spawn.h"
#include "base/text.h"
#include "sandbox/ending.h"
#include "sandbox/pool_set.h"
#include "sandbox/probe.h"
#include "sandbox/recover.h"
#include "sandbox/usage.h"

#include <sys/sysinfo.h>

#define RESTORES_PER_CPU 2
#define CLERKS 4
/* Longer than anything in a queue takes, or a flood would catch up with those who come later. */
#define PLACE_MS 1000

/* What it takes to boot a machine. */
static int open_vmm(struct host *host, struct error *err)
{
    const struct settings *settings = host->settings;
    char agent[PATH_MAX];

    if (spawn_find_own("hutch-agent", agent, err) < 0 ||
        boot_files_prepare(settings->state_dir, agent, &host->boot, err) < 0)
        return -1;
    host->engine.workers = workers_new(host->loop, "worker", settings->workers, err);
    host->engine.undoers = workers_new(host->loop, "undoer", settings->workers, err);
    host->clerks = workers_new(host->loop, "clerk", CLERKS, err);
    if (!host->engine.workers || !host->engine.undoers || !host->clerks)
        return -1;
    return vmm_host_init(&host->vmm, host->loop, &settings->vmm, settings->state_dir,
                         host->boot.kernel, host->boot.initramfs, err);
}

static int open_databases(struct host *host, struct error *err)
{
    const struct settings *settings = host->settings;

    host->store = store_open(host->loop, fs_path("%s/" STORE_FILE, settings->state_dir), err);
    if (!host->store ||
        vault_open(&host->vault, host->store, &settings->secrets, settings->state_dir, err) < 0)
        return -1;
    return events_init(&host->events, host->loop, settings->state_dir, &settings->audit, err);
}

/* Besides the sandboxes, pools may hold as many machines again until they have given way. */
static uint32_t most_machines(const struct host *host)
{
    size_t sandboxes = MAX(host->settings->capacity.sandboxes, host->sandboxes.by_order.count);

    return (uint32_t)MIN(2 * sandboxes, SLOTS_MAX);
}

static int open_net(struct host *host, int inherited, struct error *err)
{
    struct net_settings settings = {host->settings->network.opened, most_machines(host)};

    host->net = net_open(host->loop, &settings, inherited, err);
    return host->net ? 0 : -1;
}

static int recover(struct host *host, struct error *err)
{
    auto_close int network = -1;

    if (recover_sandboxes(host, err) < 0)
        return -1;
    network = recover_network(host);
    return open_net(host, network, err) ?: recover_slots(host, err) ?: usage_load(host, err);
}

static int open_egress(struct host *host, struct error *err)
{
    host->resolver_uid = uids_take(&host->vmm.uids);
    return egress_host_init(&host->egress, &host->settings->network, &host->engine, &host->events,
                            host->settings->state_dir, host->resolver_uid, err);
}

static int open_parts(struct host *host, struct error *err)
{
    if (open_vmm(host, err) < 0 || open_databases(host, err) < 0)
        return -1;

    /* Recovery comes first, so that nobody is given the user id of a VMM that has survived. */
    if (postmortems_load(&host->postmortems, err) < 0 || recover(host, err) < 0 ||
        open_egress(host, err) < 0 || probe_backend(host, err) < 0 ||
        egress_host_await(&host->egress, err) < 0 || capacity_start(&host->capacity, err) < 0 ||
        templates_load(&host->templates, err) < 0 || snapshots_load(&host->snapshots, err) < 0 ||
        pools_load(&host->pools, err) < 0)
        return -1;
    recover_resume(host);
    network_review_ceilings(host);
    return 0;
}

static struct host *host_new(struct ev_loop *loop, const struct settings *settings)
{
    struct host *host = mem_new(struct host);

    host->settings = settings;
    host->loop = loop;
    host->engine = (struct engine){.loop = loop, .time_scale = settings->time_scale};
    host->engine.timings = &host->timings;
    timings_init(&host->timings);
    host->restores_allowed = RESTORES_PER_CPU * (unsigned)get_nprocs();
    list_init(&host->restores_waiting);
    vault_init(&host->vault);
    tenants_init(&host->tenants, &settings->tenancy);
    capacity_init(&host->capacity, host);
    templates_init(&host->templates, host);
    snapshots_init(&host->snapshots, host);
    pools_init(&host->pools, host);
    registry_init(&host->sandboxes);
    postmortems_init(&host->postmortems, host);
    return host;
}

struct host *host_open(struct ev_loop *loop, const struct settings *settings, struct error *err)
{
    struct host *host = host_new(loop, settings);

    if (open_parts(host, err) == 0)
        return host;
    host_stop(host, true);
    host_settle(host);
    host_free(host);
    return NULL;
}

/* Without a recovery, the probe's VMM might be given this one's user id. */
static int refuse_machine(void *arg, const char *id, struct error *err)
{
    return error_set(err, HUTCH_ERR_ALREADY_EXISTS,
                     "an earlier hutchd has left machines here; start hutchd without --probe");
}

struct host *host_probe(struct ev_loop *loop, const struct settings *settings, struct error *err)
{
    struct host *host;

    if (fs_each(fs_path("%s/machines", settings->state_dir), refuse_machine, NULL, err) < 0)
        return NULL;
    host = host_new(loop, settings);
    if (open_vmm(host, err) == 0 && open_net(host, -1, err) == 0 && probe_backend(host, err) == 0)
        return host;
    host_free(host);
    return NULL;
}

uint64_t host_due_us(const struct host *host, size_t ahead)
{
    return clock_steady_us() + (uint64_t)(engine_seconds(&host->engine, ahead * PLACE_MS) * 1e6);
}

void host_reconfigure(struct host *host, const struct settings *before)
{
    const struct settings *now = host->settings;

    capacity_reconfigure(&host->capacity);
    postmortems_review(&host->postmortems);
    network_review_ceilings(host);
    if (now->pool_size != before->pool_size || !text_equal(now->image, before->image) ||
        memcmp(&now->size, &before->size, sizeof now->size) != 0)
        pools_reconfigure(&host->pools);
    if (now->pool_memory_mib < host->capacity.budgets[RESOURCE_MEMORY].pooled ||
        now->vmm.disk_mib_per_s != before->vmm.disk_mib_per_s ||
        now->vmm.disk_iops != before->vmm.disk_iops)
        pools_renew(&host->pools);
}

void host_drain(struct host *host, bool draining)
{
    host->draining = draining;
    if (draining) {
        capacity_end_waits(&host->capacity);
        pools_renew(&host->pools);
    }
    pools_review(&host->pools);
}

int host_check_open(const struct host *host, struct error *err)
{
    return host->draining ? error_set(err, HUTCH_ERR_DRAINING,
                                      "the daemon is draining, and starts no virtual machines")
                          : 0;
}

static void stop_sandboxes(struct host *host)
{
    list_each (sandbox, &host->sandboxes.all, struct sandbox, node)
        sandbox_stop(sandbox, host->keeping);
}

void host_stop(struct host *host, bool keep)
{
    host->stopping = true;
    host->keeping = keep;
    pools_stop(&host->pools);
    stop_sandboxes(host);
}

void host_settle(struct host *host)
{
    for (;;) {
        do {
            ev_invoke_pending(host->loop);
            stop_sandboxes(host);
        } while (ev_pending_count(host->loop) > 0);
        if (list_empty(&host->sandboxes.all) && pools_idle(&host->pools) &&
            templates_idle(&host->templates))
            return;
        ev_run(host->loop, EVRUN_ONCE);
    }
}

void host_free(struct host *host)
{
    capacity_fini(&host->capacity);
    workers_free(host->clerks);
    workers_free(host->engine.workers);
    workers_free(host->engine.undoers);
    egress_host_fini(&host->egress);
    if (host->resolver_uid)
        uids_release(&host->vmm.uids, host->resolver_uid);
    workers_free(host->meter_reader);
    postmortems_fini(&host->postmortems);
    registry_fini(&host->sandboxes);
    templates_fini(&host->templates);
    snapshots_fini(&host->snapshots);
    tenants_fini(&host->tenants);
    store_close(host->store);
    vault_fini(&host->vault);
    events_fini(&host->events);
    net_close(host->net);
    vmm_host_fini(&host->vmm);
    timings_fini(&host->timings);
    free(host);
}
