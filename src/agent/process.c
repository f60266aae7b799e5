/*
 * Making and removing a cgroup costs about as much as running a small program, so neither happens
 * while a caller waits. A spare process stands ready, with its cgroup and pipes; and what an ended
 * one leaves is cleared away just before the loop sleeps, when the reply has been sent.
 * A command that follows at once would wait for that, so a small one hands its cgroup on.
 */
#include "agent/process.h"

#include "agent/pipe.h"
#include "agent/sandbox.h"
#include "base/clock.h"
#include "base/mem.h"
#include "base/random.h"
#include "base/text.h"

#include <sys/wait.h>

/* How long the end of a killed process waits for descendants that are slow to die. */
#define CLEARING_MAX_S 2.0

static struct list running = LIST_INITIALIZER(running);
static struct list ended = LIST_INITIALIZER(ended); /* oldest first */
static unsigned running_count;
static struct process *spare;
static ev_child reaper;
static ev_prepare tidier;
static bool orphan_reaped;
static uint64_t stopped_at_us, stopped_for_us, active_us;

/* Some VMMs let the guest's steady clock run through a pause. This one leaves pauses out. */
static uint64_t now_us(void)
{
    return (stopped_at_us ?: clock_steady_us()) - stopped_for_us;
}

static void give_up_cgroup(struct process *process)
{
    bool clean = process->state == PROCESS_ENDED && !process->tree_killed;

    if (process->cgroup)
        (clean ? cgroup_recycle : cgroup_release)(take_ptr(process->cgroup));
}

static void process_free(struct process *process)
{
    for (int i = 0; i < PROCESS_OUTPUTS; i++)
        journal_fini(&process->outputs[i]);
    give_up_cgroup(process);
    list_remove(&process->node);
    free(process->id);
    free(process);
}

static int prepare_spare(struct error *err)
{
    bool failed = false;

    if (spare)
        return 0;
    spare = mem_new(struct process);
    for (int i = 0; i < PROCESS_OUTPUTS; i++)
        failed |= journal_init(&spare->outputs[i], err) < 0;
    spare->cgroup = failed ? NULL : cgroup_new(err);
    if (spare->cgroup)
        return 0;
    process_free(take_ptr(spare));
    return -1;
}

static void on_tidy(struct ev_loop *loop, ev_prepare *watcher, int events)
{
    struct error retried_at_next_start;
    unsigned kept[PROCESS_FORGOTTEN + 1] = {0};

    ev_prepare_stop(loop, watcher);
    list_each (process, &ended, struct process, node)
        kept[process->standing] += process->holds == 0;
    list_each (process, &ended, struct process, node) {
        if (process->holds > 0)
            continue;
        if (process->standing == PROCESS_FORGOTTEN ||
            kept[process->standing]-- > PROCESSES_ENDED_MAX)
            process_free(process);
        else
            give_up_cgroup(process);
    }
    /* The last process to leave a released cgroup is an orphan, and so ours to reap. */
    if (orphan_reaped)
        cgroups_sweep();
    orphan_reaped = false;
    prepare_spare(&retried_at_next_start);
}

static void tidy_soon(void)
{
    ev_prepare_start(EV_DEFAULT, &tidier);
}

static void set_deadline(struct process *process, double after_s)
{
    ev_timer_stop(EV_DEFAULT, &process->deadline);
    ev_now_update(EV_DEFAULT);
    ev_timer_set(&process->deadline, after_s, 0);
    ev_timer_start(EV_DEFAULT, &process->deadline);
}

static void time_out_when_due(struct process *process)
{
    int64_t left_us = (int64_t)(process->deadline_us - now_us());

    if (!process->deadline_us || process->state != PROCESS_RUNNING)
        return;
    if (stopped_at_us)
        ev_timer_stop(EV_DEFAULT, &process->deadline);
    else
        set_deadline(process, (double)left_us / 1e6);
}

static void end(struct process *process)
{
    process->state = PROCESS_ENDED;
    running_count--;
    if (!process->info.service)
        processes_note_activity();
    list_remove(&process->node);
    list_append(&ended, &process->node);
    ev_timer_stop(EV_DEFAULT, &process->deadline);
    input_close(&process->input);
    for (int i = 0; i < PROCESS_OUTPUTS; i++)
        journal_seal(&process->outputs[i]);
    list_each (waiter, &process->waiters, struct process_waiter, node) {
        list_remove(&waiter->node);
        waiter->on_ended(waiter);
    }
    tidy_soon();
}

static enum hutch_ending ending_of(const struct process *process, int signal)
{
    if (signal == 0)
        return HUTCH_ENDING_EXITED;
    if (signal == SIGKILL && process->timed_out)
        return HUTCH_ENDING_TIMED_OUT;
    if (signal == SIGKILL && !process->sent_sigkill && cgroup_saw_oom_kill(process->cgroup))
        return HUTCH_ENDING_OUT_OF_MEMORY;
    return HUTCH_ENDING_SIGNALED;
}

static void measure(struct process *process)
{
    process->info.duration_us = now_us() - process->started_us;
    process->info.cpu_us = cgroup_cpu_us(process->cgroup);
    process->info.peak_memory_bytes = cgroup_peak_memory(process->cgroup);
}

static void record_exit(struct process *process, int status)
{
    int signal = WIFSIGNALED(status) ? WTERMSIG(status) : 0;

    measure(process);
    process->info.running = false;
    process->info.ending = ending_of(process, signal);
    process->info.exit_code = (uint32_t)(signal ? 128 + signal : WEXITSTATUS(status));
    process->info.signal = (uint32_t)signal;
    if (process->no_orphans)
        cgroup_kill(process->cgroup);
    if (process->tree_killed || process->no_orphans) {
        process->state = PROCESS_CLEARING;
        set_deadline(process, CLEARING_MAX_S);
    } else {
        end(process);
    }
}

static void on_child(struct ev_loop *loop, ev_child *watcher, int events)
{
    bool orphan = true;

    list_each (process, &running, struct process, node) {
        if (process->state == PROCESS_RUNNING && (pid_t)process->info.pid == watcher->rpid) {
            record_exit(process, watcher->rstatus);
            orphan = false;
        }
        if (process->state == PROCESS_CLEARING && !cgroup_is_populated(process->cgroup))
            end(process);
    }
    if (orphan) {
        orphan_reaped = true;
        tidy_soon();
    }
}

static void on_deadline(struct ev_loop *loop, ev_timer *watcher, int events)
{
    struct process *process = container_of(watcher, struct process, deadline);

    if (process->state == PROCESS_CLEARING) {
        end(process);
    } else {
        process->timed_out = true;
        process_kill(process);
    }
}

int processes_init(struct error *err)
{
    ev_child_init(&reaper, on_child, 0, 0);
    ev_child_start(EV_DEFAULT, &reaper);
    ev_prepare_init(&tidier, on_tidy);
    return prepare_spare(err);
}

void processes_stop_clock(bool stopped)
{
    if (!stopped)
        stopped_for_us += clock_steady_us() - stopped_at_us;
    stopped_at_us = stopped ? clock_steady_us() : 0;
    list_each (process, &running, struct process, node)
        time_out_when_due(process);
}

uint64_t processes_idle_ms(void)
{
    list_each (process, &running, struct process, node) {
        if (!process->info.service)
            return 0;
    }
    return (now_us() - active_us) / 1000 ?: 1;
}

void processes_note_activity(void)
{
    active_us = now_us();
}

static struct process *find_in(const struct list *list, const char *id)
{
    list_each (process, list, struct process, node) {
        if (process->standing != PROCESS_FORGOTTEN && text_equal(process->id, id))
            return process;
    }
    return NULL;
}

static struct process *find(const char *id)
{
    return find_in(&running, id) ?: find_in(&ended, id);
}

struct process *process_find(const char *id, struct error *err)
{
    struct process *process = find(id);

    if (sandbox_require(err) == 0 && !process)
        (void)error_set(err, HUTCH_ERR_NOT_FOUND, "the sandbox has no process '%s'", id);
    return sandbox ? process : NULL;
}

static int admit(const struct process_spec *spec, struct error *err)
{
    struct process *namesake = spec->id ? find(spec->id) : NULL;

    if (sandbox_require(err) < 0)
        return -1;
    /* The child would freeze before it had become the program, and the agent wait for it. */
    if (stopped_at_us)
        return error_set(err, HUTCH_ERR_BUSY, "the sandbox is frozen");
    if (namesake && namesake->standing == PROCESS_REPORTED)
        process_retire(namesake, PROCESS_FORGOTTEN);
    else if (namesake)
        return error_set(err, HUTCH_ERR_ALREADY_EXISTS, "the sandbox already has a process '%s'",
                         spec->id);
    if (running_count >= PROCESSES_RUNNING_MAX)
        return error_set(err, HUTCH_ERR_BUSY, "%d commands are already running in the sandbox",
                         PROCESSES_RUNNING_MAX);
    return 0;
}

/* Returns 0 or -1, and leaves in `*stdin_fd` what the caller must close after the launch. */
static int open_stdio(struct process *process, const struct process_spec *spec, int stdio[3],
                      int *stdin_fd, struct error *err)
{
    struct journal *out = &process->outputs[PROCESS_STDOUT];

    if (spec->command.terminal) {
        if (journal_use_terminal(out, spec->command.terminal, err) < 0)
            return -1;
        stdio[0] = stdio[1] = stdio[2] = out->pipe[PIPE_WRITE];
        return input_open_terminal(&process->input, out->pipe[PIPE_READ], spec->stdin_data,
                                   spec->keep_stdin, err);
    }
    if (spec->stdin_data.size > 0 || spec->keep_stdin) {
        *stdin_fd = input_open(&process->input, spec->stdin_data, spec->keep_stdin, err);
        if (*stdin_fd < 0)
            return -1;
    }
    stdio[0] = *stdin_fd;
    stdio[1] = out->pipe[PIPE_WRITE];
    stdio[2] = process->outputs[PROCESS_STDERR].pipe[PIPE_WRITE];
    return 0;
}

static pid_t launch_as(struct process *process, const struct process_spec *spec, struct error *err)
{
    auto_close int stdin_fd = -1;
    int stdio[3];

    if (open_stdio(process, spec, stdio, &stdin_fd, err) < 0)
        return -1;
    process->started_us = now_us();
    return launch(&spec->command, process->cgroup, stdio, err);
}

static struct hutch_strings keep_words(struct process *process, struct hutch_strings argv)
{
    size_t count = 0;

    for (size_t used = 0; count < MIN(argv.count, PROCESS_WORDS_MAX) && used < PROCESS_TEXT_SIZE;
         count++) {
        size_t size = strnlen(argv.items[count], PROCESS_TEXT_SIZE - used - 1);

        process->words[count] = memcpy(process->text + used, argv.items[count], size);
        used += size + 1;
    }
    return (struct hutch_strings){process->words, count};
}

static void enlist(struct process *process, const struct process_spec *spec, pid_t pid)
{
    char id[ID_SIZE];

    if (!spec->id)
        random_id(id);
    process->id = mem_strdup(spec->id ?: id);
    process->no_orphans = spec->no_orphans;
    process->info = (struct hutch_process){
        .process = process->id,
        .pid = (uint32_t)pid,
        .argv = keep_words(process, spec->command.argv),
        .service = spec->service,
        .nonce = spec->nonce,
        .terminal = spec->command.terminal != NULL,
        .started_ms = clock_unix_ms(),
        .running = true,
    };
    list_init(&process->waiters);
    list_append(&running, &process->node);
    running_count++;
    ev_init(&process->deadline, on_deadline);
    if (spec->timeout_ms) {
        process->deadline_us = now_us() + spec->timeout_ms * 1000;
        time_out_when_due(process);
    }
}

struct process *process_start(const struct process_spec *spec, struct error *err)
{
    struct process *process;
    pid_t pid;

    if (admit(spec, err) < 0 || prepare_spare(err) < 0)
        return NULL;
    process = take_ptr(spare);
    pid = launch_as(process, spec, err);
    if (pid < 0) {
        input_close(&process->input);
        process_free(process);
        tidy_soon();
        return NULL;
    }
    enlist(process, spec, pid);
    return process;
}

const struct hutch_process *process_describe(struct process *process)
{
    if (process->info.running)
        measure(process);
    process->info.stdin_open = input_is_open(&process->input);
    process->info.stdin_size = process->input.size;
    process->info.stdout_size = journal_size(&process->outputs[PROCESS_STDOUT]);
    process->info.stderr_size = journal_size(&process->outputs[PROCESS_STDERR]);
    return &process->info;
}

static void describe_each(const struct list *list, uint32_t pid, struct buf *out)
{
    list_each (process, list, struct process, node) {
        if (process->standing == PROCESS_LISTED && (!pid || process->info.pid == pid))
            buf_append(out, &(const void *){process_describe(process)}, sizeof(void *));
    }
}

void processes_describe(uint32_t pid, struct buf *out)
{
    describe_each(&ended, pid, out);
    describe_each(&running, pid, out);
}

void process_signal(struct process *process, int signal)
{
    /* Once it is reaped, its number may be another's. Until then it leads a session, so a group. */
    if (process->state != PROCESS_RUNNING)
        return;
    process->sent_sigkill |= signal == SIGKILL;
    kill(-(pid_t)process->info.pid, signal);
}

void process_kill(struct process *process)
{
    process->tree_killed = true;
    if (process->cgroup)
        cgroup_kill(process->cgroup);
    process_signal(process, SIGKILL); /* in case it has moved itself to another cgroup */
}

void process_hold(struct process *process)
{
    process->holds++;
}

void process_release(struct process *process)
{
    process->holds--;
    tidy_soon();
}

void process_retire(struct process *process, enum process_standing standing)
{
    process->standing = MAX(process->standing, standing);
    tidy_soon();
}
