/*
 * The commands that are running, and the last few that have ended. They belong to the guest and not
 * to a call, so they outlast the link. A pointer to one is valid until the loop runs again, or for
 * as long as it is held.
 */
#pragma once

#include "agent/input.h"
#include "agent/journal.h"
#include "agent/launch.h"

#define PROCESSES_RUNNING_MAX 256
#define PROCESSES_ENDED_MAX 64

enum { PROCESS_STDOUT, PROCESS_STDERR, PROCESS_OUTPUTS };

struct process_spec {
    const char *id; /* NULL to have one made up */
    struct command command;
    uint64_t timeout_ms;
    struct hutch_bytes stdin_data;
    bool keep_stdin;
};

struct process {
    char *id;
    pid_t pid;
    struct input input;
    struct journal outputs[PROCESS_OUTPUTS]; /* sealed when it has ended */
    struct hutch_outcome outcome;            /* from then on, all but the output */

    enum {
        PROCESS_RUNNING,
        PROCESS_CLEARING, /* it was killed and has gone, but some descendants have not yet */
        PROCESS_ENDED,
    } state;
    bool tree_killed, sent_sigkill, timed_out, forgotten;
    unsigned holds;
    uint64_t started_us;
    struct cgroup *cgroup;
    ev_timer deadline;
    struct list node;
};

int processes_init(struct error *err);

/* Each of these returns NULL on failure. */
struct process *process_start(const struct process_spec *spec, struct error *err);
struct process *process_find(const char *id, struct error *err);

/* Signals its process group, unless it has ended. */
void process_signal(struct process *process, int signal);

/* Kills it with all its descendants. After its end, that reaches them only if it is still held. */
void process_kill(struct process *process);

void process_hold(struct process *process);
void process_release(struct process *process);

/* Frees the id of a process that has ended, and the rest once nobody holds it. */
void process_forget(struct process *process);
