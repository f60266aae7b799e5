#include "daemon/metrics.h"

#include "base/clock.h"
#include "base/fs.h"
#include "daemon/routes.h"
#include "rpc/encode.h"

#include <sys/resource.h>

static void gauge(struct exposition *out, const char *name, double value, const char *help)
{
    exposition_family(out, name, "gauge", help);
    exposition_value(out, value);
}

static void counter(struct exposition *out, const char *name, double value, const char *help)
{
    exposition_family(out, name, "counter", help);
    exposition_value(out, value);
}

static void collect_daemon(struct operations *operations, struct exposition *out)
{
    const struct server *server = operations->server;
    const struct vmm_host *vmm = &server->host->vmm;
    struct health health = health_assess(server->host);

    exposition_family(out, "hutch_info", "gauge", "Always 1. Its labels describe the daemon.");
    exposition_value(out, 1, "version", PACKAGE_VERSION, "backend", vmm->name, "isolation",
                     rpc_enum_name(&rpc_enum_isolation, vmm->isolation));
    gauge(out, "hutch_draining", server->host->draining, "Whether the daemon is draining.");
    exposition_family(out, "hutch_degraded", "gauge", "Whether the daemon has that trouble.");
    for (size_t i = 1; i < TROUBLES; i++)
        exposition_value(out, health.troubles[i] != NULL, "reason", rpc_enum_trouble.names[i]);
    gauge(out, "hutch_reload_failed", operations->reload.failed,
          "Whether the last reload was refused.");
    gauge(out, "hutch_restart_needed", operations->reload.restart_needed,
          "Settings that the last reload could not change.");
    gauge(out, "hutch_clients", (double)server->client_count, "Connections to the socket.");
    gauge(out, "process_start_time_seconds", (double)operations->started_ms / 1e3,
          "When the daemon started, in Unix time.");
}

static void collect_calls(const struct rpc_tally *tally, struct exposition *out)
{
    exposition_family(out, "hutch_call_duration_seconds", "histogram",
                      "From a request to its answer.");
    for (size_t i = 0; i < daemon_service.count; i++) {
        if (tally->durations[i].count > 0)
            exposition_histogram(out, &tally->durations[i], "method",
                                 daemon_service.routes[i].method->name);
    }
    exposition_family(out, "hutch_errors_total", "counter", "Errors that were sent to clients.");
    for (size_t i = 0; i < rpc_enum_code.count; i++)
        exposition_value(out, tally->errors[i], "code", rpc_enum_code.names[i]);
}

static void collect_turns(const struct turns *turns, struct exposition *out)
{
    exposition_family(out, "hutch_loop_turn_seconds", "histogram",
                      "Turns of the event loop, in wall time.");
    exposition_histogram(out, &turns->wall);
    exposition_family(out, "hutch_loop_turn_cpu_seconds", "histogram",
                      "Turns of the event loop, in CPU time.");
    exposition_histogram(out, &turns->cpu);
    gauge(out, "hutch_loop_longest_turn_seconds", (double)turns->longest_wall_ns / 1e9,
          "The most wall time that a turn has taken.");
    gauge(out, "hutch_loop_longest_turn_cpu_seconds", (double)turns->longest_cpu_ns / 1e9,
          "The most CPU time that a turn has taken.");
}

static void collect_sandboxes(struct host *host, struct exposition *out)
{
    exposition_family(out, "hutch_sandboxes", "gauge", "Sandboxes, of all tenants.");
    for (size_t i = 1; i < ARRAY_SIZE(host->sandboxes.in_state); i++)
        exposition_value(out, host->sandboxes.in_state[i], "state", rpc_enum_state.names[i]);
    gauge(out, "hutch_snapshots", (double)host->snapshots.by_id.count, "Snapshots, of all kinds.");
    exposition_family(out, "hutch_create_duration_seconds", "histogram",
                      "Creates that succeeded, until the guest could take a command.");
    for (size_t i = 1; i < ARRAY_SIZE(host->creates); i++)
        exposition_histogram(out, &host->creates[i], "source", rpc_enum_source.names[i]);
    exposition_family(out, "hutch_step_duration_seconds", "histogram", "Steps of operations.");
    list_each (timing, &host->timings.all, struct timing, node)
        exposition_histogram(out, &timing->durations, "operation", timing->operation, "step",
                             timing->step);
    exposition_family(out, "hutch_egress_denials_total", "counter",
                      "What guests were refused on the network.");
    for (size_t i = 0; i < DENIAL_LAYERS; i++)
        exposition_value(out, host->egress.denials[i], "layer", denial_layers[i]);
    gauge(out, "hutch_gates", host->egress.gates, "Gates that are running.");
}

static void collect_pools(struct pools *pools, struct exposition *out)
{
    uint32_t size = 0, ready = 0;

    list_each (pool, &pools->all, struct pool, node) {
        size += pool->info.size;
        ready += pool->info.ready;
    }
    gauge(out, "hutch_pool_size", size, "Machines that the pools are to keep.");
    gauge(out, "hutch_pool_ready", ready, "Machines that the pools have ready.");
    counter(out, "hutch_pool_hits_total", (double)pools->hits, "Creates that a pool served.");
    counter(out, "hutch_pool_misses_total", (double)pools->misses,
            "Creates that found their pool empty.");
}

static void collect_capacity(const struct capacity *capacity, struct exposition *out)
{
    static const struct {
        const char *name, *help;
        uint64_t unit;
    } families[RESOURCES] = {
        [RESOURCE_MACHINES] = {"hutch_capacity_machines", "The budget of virtual machines.", 1},
        [RESOURCE_CPUS] = {"hutch_capacity_cpus", "The budget of virtual CPUs.", 1},
        [RESOURCE_MEMORY] = {"hutch_capacity_memory_bytes", "The budget of memory.", MiB},
        [RESOURCE_DISK] = {"hutch_capacity_disk_bytes", "The budget of disk space.", MiB},
    };
    struct hutch_capacity_result report = capacity_report(capacity);

    for (size_t i = 0; i < RESOURCES; i++) {
        const struct hutch_budget *budget = &capacity->budgets[i];

        exposition_family(out, families[i].name, "gauge", families[i].help);
        exposition_value(out, budget->limit * families[i].unit, "part", "limit");
        exposition_value(out, budget->used * families[i].unit, "part", "used");
        exposition_value(out, budget->pooled * families[i].unit, "part", "pooled");
    }
    gauge(out, "hutch_free_memory_bytes", (double)(report.memory_free_mib * MiB),
          "Memory that is really free, beyond the reserve.");
    gauge(out, "hutch_free_disk_bytes", (double)(report.disk_free_mib * MiB),
          "Disk space that is really free, beyond the reserve.");
    gauge(out, "hutch_capacity_waiting", report.waiting, "Creates that are waiting for room.");
}

void metrics_collect(struct operations *operations, struct exposition *out)
{
    struct host *host = operations->server->host;

    collect_daemon(operations, out);
    collect_calls(&operations->server->tally, out);
    collect_turns(&operations->turns, out);
    collect_sandboxes(host, out);
    collect_pools(&host->pools, out);
    collect_capacity(&host->capacity, out);
}

/* The kernel's part. */

struct census {
    const char *folder;
    unsigned entries, cgroups;
};

static int count_entry(void *arg, const char *name, struct error *err)
{
    struct census *census = arg;

    census->entries++;
    census->cgroups += census->folder && cgroup_exists(fs_path("%s/%s", census->folder, name));
    return 0;
}

static void measure_holdings(const struct host *host, struct exposition *out)
{
    struct census machines = {host->vmm.folder};
    struct error err;
    int taps = net_count_taps(host->net, &err);

    if (taps >= 0)
        gauge(out, "hutch_slots", taps, "TAPs in the guests' network namespace.");
    if (fs_each(machines.folder, count_entry, &machines, &err) < 0)
        return;
    gauge(out, "hutch_machines", machines.entries, "Folders of virtual machines.");
    gauge(out, "hutch_cgroups", machines.cgroups, "Control groups of virtual machines.");
}

static double status_figure(struct buf *status, const char *key)
{
    const char *line = strstr(buf_text(status), key);

    return line ? strtod(line + strlen(key), NULL) : 0;
}

static void measure_process(struct exposition *out)
{
    auto_buf struct buf status = {0};
    struct census descriptors = {0};
    struct rlimit files;
    struct error err;

    counter(out, "process_cpu_seconds_total", (double)clock_read_ns(CLOCK_PROCESS_CPUTIME_ID) / 1e9,
            "CPU time of the daemon's threads, without its children's.");
    if (fs_read("/proc/self/status", 1 * MiB, &status, &err) == 0) {
        gauge(out, "process_resident_memory_bytes", status_figure(&status, "\nVmRSS:") * KiB,
              "Memory that the daemon has resident, libraries included.");
        gauge(out, "process_anonymous_memory_bytes", status_figure(&status, "\nRssAnon:") * KiB,
              "The part of that which no file backs.");
        gauge(out, "process_threads", status_figure(&status, "\nThreads:"), "Threads.");
    }
    /* One of them is the listing's own. */
    if (fs_each("/proc/self/fd", count_entry, &descriptors, &err) == 0)
        gauge(out, "process_open_fds", descriptors.entries - 1.0, "Open descriptors.");
    if (getrlimit(RLIMIT_NOFILE, &files) == 0)
        gauge(out, "process_max_fds", (double)files.rlim_cur, "The limit on open descriptors.");
}

void metrics_measure(const struct host *host, struct exposition *out)
{
    measure_holdings(host, out);
    measure_process(out);
}
