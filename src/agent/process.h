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
#define PROCESSES_ENDED_MAX 64 /* that are listed, and as many that are reported */
#define PROCESS_WORDS_MAX 64
#define PROCESS_TEXT_SIZE 1024

enum { PROCESS_STDOUT, PROCESS_STDERR, PROCESS_OUTPUTS };

struct process_spec {
    const char *id; /* NULL to have one made up */
    struct command command;
    uint64_t timeout_ms;
    struct hutch_bytes stdin_data;
    uint32_t nonce;
    bool keep_stdin, service, no_orphans;
};

/* Put it in a process's `waiters`. It is taken out again before it is called. */
struct process_waiter {
    void (*on_ended)(struct process_waiter *waiter);
    struct list node;
};

struct process {
    struct hutch_process info; /* process_describe() brings it up to date */
    struct input input;
    struct journal outputs[PROCESS_OUTPUTS]; /* sealed when it has ended */
    struct list waiters;

    enum {
        PROCESS_RUNNING,
        PROCESS_CLEARING, /* it was killed and has gone, but some descendants have not yet */
        PROCESS_ENDED,
    } state;
    enum process_standing {
        PROCESS_LISTED,
        PROCESS_REPORTED,  /* its id is free, but a caller who missed the report can still attach */
        PROCESS_FORGOTTEN, /* it goes once nobody holds it */
    } standing;
    bool no_orphans, tree_killed, sent_sigkill, timed_out;
    unsigned holds;
    uint64_t started_us, deadline_us; /* on a clock that stops while the guest is frozen */
    struct cgroup *cgroup;
    ev_timer deadline;
    struct list node;

    /* What `info` points to. */
    char *id;
    const char *words[PROCESS_WORDS_MAX];
    char text[PROCESS_TEXT_SIZE];
};

int processes_init(struct error *err);

/* While the clock is stopped, nothing times out and nothing may start. */
void processes_stop_clock(bool stopped);

/* 0 while one that is not a service runs. Otherwise at least 1, and counted from the last note. */
uint64_t processes_idle_ms(void);
void processes_note_activity(void);

/* Each of these returns NULL on failure. */
struct process *process_start(const struct process_spec *spec, struct error *err);
struct process *process_find(const char *id, struct error *err);

/* The description is valid for as long as the process is. */
const struct hutch_process *process_describe(struct process *process);

/* Appends a pointer to the description of each that is listed, and has `pid` unless that is 0. */
void processes_describe(uint32_t pid, struct buf *out);

/* Signals its process group, unless it has ended. */
void process_signal(struct process *process, int signal);

/* Kills it with all its descendants. After its end, that reaches them only if it is still held. */
void process_kill(struct process *process);

void process_hold(struct process *process);
void process_release(struct process *process);

/* Lowers the standing of a process that has ended. */
void process_retire(struct process *process, enum process_standing standing);
