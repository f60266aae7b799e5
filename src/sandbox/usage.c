#include "sandbox/usage.h"

#include "base/clock.h"
#include "base/fs.h"
#include "base/log.h"
#include "base/mem.h"
#include "base/text.h"
#include "rpc/value.h"
#include "sandbox/sandbox.h"
#include "vmm/cgroup.h"

#include <sys/stat.h>

/* Every figure of a record. None ever decreases. */
struct figures {
    uint64_t number, cpus, memory_mib, disk_mib;
    uint64_t running_ms, cpu_us, sent_bytes, received_bytes, stored_bytes;
};

/* It outlives its sandbox for as long as readings are under way. */
struct meter {
    struct host *host;
    char *id, *tenant;
    struct figures last;
    unsigned users; /* the sandbox, and each reading */

    /* While there is a machine. What it counts starts from zero, and is added to `base`. */
    struct machine *machine;
    struct figures base;
    bool paused;
    uint64_t since_us;
    ev_timer interval;
};

struct reading {
    struct job job;
    struct meter *meter;
    const char *state, *reason;
    char *folder, *disk; /* NULL if the machine is gone */
    struct figures seen;
    struct op *waiter;
};

/* Records. */

#define FIGURE(name) #name, log_number(last->name)

static void record(struct meter *meter, const char *state, const char *reason)
{
    struct figures *last = &meter->last;

    last->number++;
    events_emit(&meter->host->events, KIND_USAGE, ((struct actor){meter->tenant, CALLER_DAEMON}),
                meter->id, FIGURE(number), "state", state, "reason", reason, FIGURE(cpus),
                FIGURE(memory_mib), FIGURE(disk_mib), FIGURE(running_ms), FIGURE(cpu_us),
                FIGURE(sent_bytes), FIGURE(received_bytes), FIGURE(stored_bytes));
}

static struct figures figures_of(const struct hutch_event *event)
{
#define PARSE(name) .name = strtoull(event_detail(event, #name) ?: "0", NULL, 10)
    return (struct figures){
        PARSE(number),     PARSE(cpus),           PARSE(memory_mib),
        PARSE(disk_mib),   PARSE(running_ms),     PARSE(cpu_us),
        PARSE(sent_bytes), PARSE(received_bytes), PARSE(stored_bytes),
    };
}

static void meter_release(struct meter *meter)
{
    if (--meter->users > 0)
        return;
    free(meter->id);
    free(meter->tenant);
    free(meter);
}

/* Readings. */

/* What cannot be read stays 0, and so leaves the last figure standing. */
static int read_host(struct job *job, struct error *err)
{
    struct reading *reading = container_of(job, struct reading, job);
    struct stat disk;

    if (!reading->folder)
        return 0;
    reading->seen.cpu_us += cgroup_cpu_us(reading->folder);
    if (lstat(reading->disk, &disk) == 0)
        reading->seen.stored_bytes = (uint64_t)disk.st_blocks * S_BLKSIZE;
    return 0;
}

static void on_read(struct job *job, const struct error *err)
{
    auto_free struct reading *reading = container_of(job, struct reading, job);
    struct figures *last = &reading->meter->last, *seen = &reading->seen;

    last->running_ms = MAX(last->running_ms, seen->running_ms);
    last->cpu_us = MAX(last->cpu_us, seen->cpu_us);
    last->sent_bytes = MAX(last->sent_bytes, seen->sent_bytes);
    last->received_bytes = MAX(last->received_bytes, seen->received_bytes);
    last->stored_bytes = MAX(last->stored_bytes, seen->stored_bytes);
    record(reading->meter, reading->state, reading->reason);

    if (reading->waiter)
        op_done(reading->waiter, NULL);
    meter_release(reading->meter);
    free(reading->folder);
    free(reading->disk);
}

static uint64_t running_ms(const struct meter *meter)
{
    return meter->base.running_ms +
           (meter->paused ? 0 : (clock_steady_us() - meter->since_us) / 1000);
}

static const char *state_of(const struct meter *meter)
{
    return meter->paused ? "paused" : "running";
}

static struct figures read_running(const struct meter *meter)
{
    struct slot_counters traffic = slot_read_counters(&meter->machine->slot);

    return (struct figures){
        .running_ms = running_ms(meter),
        .sent_bytes = meter->base.sent_bytes + traffic.sent_bytes,
        .received_bytes = meter->base.received_bytes + traffic.received_bytes,
    };
}

/* `machine` may be one that has died, whose cgroup and disk are still there; or NULL. */
static struct reading *take_reading(struct meter *meter, const struct machine *machine,
                                    const char *state, const char *reason)
{
    struct reading *reading = mem_new(struct reading);

    *reading = (struct reading){{.run = read_host, .done = on_read}, meter, state, reason};
    if (meter->machine)
        reading->seen = read_running(meter);
    if (machine) {
        reading->seen.cpu_us = meter->base.cpu_us;
        reading->folder = mem_strdup(machine->vmm.folder);
        reading->disk = mem_strdup(vmm_disk_path(&machine->vmm));
    }
    meter->users++;
    workers_submit(meter->host->meter_reader, &reading->job);
    return reading;
}

/* Meters. */

static void on_interval(struct ev_loop *loop, ev_timer *watcher, int events)
{
    struct meter *meter = container_of(watcher, struct meter, interval);

    /* Readings must not pile up behind a disk that hangs. */
    if (meter->users == 1)
        take_reading(meter, meter->machine, state_of(meter), "interval");
}

static struct meter *meter_new(struct host *host, const char *tenant, const char *id,
                               struct figures last)
{
    struct meter *meter = mem_new(struct meter);
    double interval_s = (double)host->settings->audit.usage_interval_ms / 1e3;

    *meter = (struct meter){host, mem_strdup(id), mem_strdup(tenant), last, .users = 1};
    ev_timer_init(&meter->interval, on_interval, interval_s, interval_s);
    return meter;
}

/* `unseen_ms` is how long it has had the machine since the last record. */
static void meter_run(struct sandbox *sandbox, uint64_t unseen_ms, const char *reason)
{
    const struct hutch_sandbox *info = sandbox->info;
    struct figures size = {
        .cpus = info->cpus, .memory_mib = info->memory_mib, .disk_mib = info->disk_mib};
    struct meter *meter = sandbox->meter ?: meter_new(sandbox->host, info->tenant, info->id, size);

    sandbox->meter = meter;
    meter->machine = sandbox->machine;
    meter->paused = info->state == HUTCH_STATE_PAUSED;
    meter->base = meter->last;
    meter->base.cpu_us = sandbox->row->cpu_before_us;
    meter->base.running_ms += meter->paused ? 0 : unseen_ms;
    meter->since_us = clock_steady_us();
    ev_timer_start(meter->host->loop, &meter->interval);
    take_reading(meter, meter->machine, state_of(meter), reason);
}

static void meter_halt(struct meter *meter)
{
    meter->machine = NULL;
    ev_timer_stop(meter->host->loop, &meter->interval);
}

void usage_start(struct sandbox *sandbox, const char *reason)
{
    sandbox->row->cpu_before_us = sandbox->meter ? sandbox->meter->last.cpu_us : 0;
    meter_run(sandbox, 0, reason);
}

void usage_note(struct sandbox *sandbox, const char *reason)
{
    struct meter *meter = sandbox->meter;

    meter->base.running_ms = running_ms(meter);
    meter->since_us = clock_steady_us();
    meter->paused = sandbox->info->state == HUTCH_STATE_PAUSED;
    take_reading(meter, meter->machine, state_of(meter), reason);
}

void usage_conclude(struct sandbox *sandbox, const struct machine *machine, const char *state,
                    const char *reason, struct op *op)
{
    if (!sandbox->meter) {
        op_done(op, NULL);
        return;
    }
    take_reading(sandbox->meter, machine, state, reason)->waiter = op;
    meter_halt(sandbox->meter);
}

const struct machine *usage_peek(const struct sandbox *sandbox, struct hutch_stats *stats)
{
    const struct meter *meter = sandbox->meter;
    struct figures now;

    if (!meter)
        return NULL;
    now = meter->machine ? read_running(meter) : meter->last;
    stats->cpu_us = MAX(stats->cpu_us, meter->machine ? meter->base.cpu_us : now.cpu_us);
    stats->running_ms = MAX(stats->running_ms, now.running_ms);
    stats->sent_bytes = MAX(stats->sent_bytes, now.sent_bytes);
    stats->received_bytes = MAX(stats->received_bytes, now.received_bytes);
    return meter->machine;
}

void usage_settle(struct op *op)
{
    struct sandbox *sandbox = sandbox_of(op);
    /* One that fails passes here twice: to lose its machine, and to be destroyed. */
    bool failing =
        sandbox->info->failure && (sandbox->machine || sandbox->info->state == HUTCH_STATE_FAILED);
    const char *state = failing ? "failed" : "destroyed";

    usage_conclude(sandbox, sandbox->machine, state, state, op);
}

void usage_stop(struct sandbox *sandbox)
{
    struct meter *meter = take_ptr(sandbox->meter);

    if (!meter)
        return;
    if (meter->machine)
        take_reading(meter, meter->machine, state_of(meter), "shutdown");
    meter_halt(meter);
    meter_release(meter);
}

/* Recovery. */

static bool survived(const struct sandbox *sandbox)
{
    return sandbox_has_machine(sandbox) && !sandbox->machine->why;
}

static uint64_t ms_since(uint64_t unix_ms)
{
    return MAX(clock_unix_ms(), unix_ms) - unix_ms;
}

static void carry_on(void *arg, void *value)
{
    auto_value const struct hutch_event *event = value;
    struct host *host = arg;
    struct sandbox *sandbox = registry_find(&host->sandboxes, event->tenant, event->sandbox);
    struct meter *meter = meter_new(host, event->tenant, event->sandbox, figures_of(event));
    const char *state = event_detail(event, "state");

    /* A crash can come between a change of state and its record, so the two may disagree. */
    if (sandbox) {
        sandbox->meter = meter;
        meter->base.cpu_us = sandbox->row->cpu_before_us;
        if (survived(sandbox))
            meter_run(sandbox, text_equal(state, "running") ? ms_since(event->time_ms) : 0,
                      "adopted");
        else if (sandbox_has_machine(sandbox))
            take_reading(meter, sandbox->machine, "suspended", "lost");
        else if (sandbox->info->state == HUTCH_STATE_SUSPENDED && !text_equal(state, "suspended"))
            record(meter, "suspended", "suspended");
        return;
    }
    if (!text_equal(state, "destroyed"))
        record(meter, "destroyed", "destroyed");
    events_emit(&host->events, KIND_DESTROYED, ((struct actor){event->tenant, CALLER_DAEMON}),
                event->sandbox, "reason", "recovered");
    meter_release(meter);
}

int usage_load(struct host *host, struct error *err)
{
    host->meter_reader = workers_new(host->loop, "meter", 1, err);
    if (!host->meter_reader || history_load_usage(host->events.history, carry_on, host, err) < 0)
        return -1;

    /* A crash can come between a sandbox's row and its first record. */
    list_each (sandbox, &host->sandboxes.all, struct sandbox, node) {
        const struct hutch_sandbox *info = sandbox->info;

        if (!sandbox->meter && survived(sandbox))
            meter_run(sandbox, ms_since(info->created_ms + info->start_us / 1000), "adopted");
    }
    return 0;
}
