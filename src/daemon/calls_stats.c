/*
 * sandbox.stats. A reading queues behind the meters' own, on their thread. A sandbox keeps each
 * machine until the meter's last reading of it is done, so one that the meter still has when we ask
 * is there when our turn comes. If it has none, that last reading is in by the time ours is.
 */
#include "daemon/routes.h"

#include "base/clock.h"
#include "base/fs.h"
#include "base/mem.h"
#include "daemon/server.h"
#include "sandbox/sandbox.h"
#include "sandbox/usage.h"
#include "vmm/cgroup.h"

#include <sys/stat.h>

struct reading {
    struct job job;
    struct rpc_call *call;
    struct server *server;
    char *id;
    char *folder, *disk; /* either may be NULL */
    struct hutch_stats stats;
};

static int read_host(struct job *job, struct error *err)
{
    struct reading *reading = container_of(job, struct reading, job);
    struct hutch_stats *stats = &reading->stats;
    struct stat disk;

    stats->time_ms = clock_unix_ms();
    if (reading->folder) {
        struct cgroup_memory memory = cgroup_memory(reading->folder);

        stats->cpu_us += cgroup_cpu_us(reading->folder);
        stats->memory_bytes = memory.held_bytes;
        stats->cache_bytes = memory.cache_bytes;
    }
    if (reading->disk && lstat(reading->disk, &disk) == 0)
        stats->disk_bytes = (uint64_t)disk.st_blocks * S_BLKSIZE;
    return 0;
}

static void answer(struct reading *reading)
{
    struct hutch_stats *stats = &reading->stats;
    struct sandbox *sandbox = call_find_sandbox(reading->call, reading->id);

    if (!sandbox)
        return;
    usage_peek(sandbox, stats);
    stats->sandbox = sandbox->info->id;
    stats->name = sandbox->info->name;
    stats->cpus = sandbox->info->cpus;
    stats->memory_mib = sandbox->info->memory_mib;
    stats->disk_mib = sandbox->info->disk_mib;
    rpc_reply(reading->call, stats);
}

static void on_read(struct job *job, const struct error *err)
{
    auto_free struct reading *reading = container_of(job, struct reading, job);

    if (reading->call->peer && !reading->server->host->stopping)
        answer(reading);
    else
        rpc_refuse(reading->call, HUTCH_ERR_UNAVAILABLE, "the daemon is shutting down");
    free(reading->id);
    free(reading->folder);
    free(reading->disk);
}

void daemon_sandbox_stats(struct rpc_call *call, const struct hutch_sandbox_ref *params)
{
    struct server *server = client_of(call)->server;
    struct sandbox *sandbox = call_find_sandbox(call, params->sandbox);
    const struct machine *machine;
    struct reading *reading;

    if (!sandbox)
        return;
    reading = mem_new(struct reading);
    *reading = (struct reading){{read_host, on_read}, call, server, mem_strdup(sandbox->info->id)};
    reading->stats.state = sandbox->info->state;
    machine = usage_peek(sandbox, &reading->stats);
    if (machine) {
        reading->folder = mem_strdup(machine->vmm.folder);
        reading->disk = mem_strdup(vmm_disk_path(&machine->vmm));
    } else if (sandbox->resting) {
        reading->disk = mem_printf("%s/" VMM_SAVED_DISK, sandbox->resting->folder);
    }
    workers_submit(server->host->meter_reader, &reading->job);
}
