/* A client for QEMU's monitor protocol, which trusts QEMU no further than the guest. */
#pragma once

#include "base/buf.h"
#include "base/error.h"

#include <ev.h>
#include <stdbool.h>

struct qmp {
    /* Every command so far has been answered. `err` is the first refusal among them. */
    void (*on_idle)(struct qmp *qmp, const struct error *err);
    void (*on_event)(struct qmp *qmp, const char *name);
    /* QEMU is talking nonsense. A QEMU that merely hangs up is exiting, and is not reported. */
    void (*on_fault)(struct qmp *qmp, const struct error *err);

    struct ev_loop *loop;
    int fd;
    ev_io readable;
    struct buf in;
    unsigned unanswered;
    struct error *refusal;
};

/* Takes `fd`, which may be -1, and negotiates. No callback may call qmp_fini(). */
void qmp_init(struct qmp *qmp, struct ev_loop *loop, int fd);
void qmp_fini(struct qmp *qmp);

/* `arguments` is JSON, or NULL. */
void qmp_send(struct qmp *qmp, const char *command, const char *arguments);
