/*
 * systemd's notify protocol: datagrams to the socket that NOTIFY_SOCKET names, if it names one.
 * Sending never blocks. What the manager has no room for waits, in order.
 */
#pragma once

#include <ev.h>

/* Takes the variable out of the environment, so that no child has it. Before any thread starts. */
void notify_init(void);
void notify_fini(void);

/* While there is a loop, what has to wait is tried again from there. NULL ends that. */
void notify_use(struct ev_loop *loop);

/* `state` is lines such as "READY=1\n". `status` may be anyone's text. */
void notify_send(const char *state, const char *status);
