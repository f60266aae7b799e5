/* One exchange with the kernel, in the network namespace that the calling thread is in. */
#pragma once

#include <libmnl/libmnl.h>

/* Room for one request. It lives to the end of the enclosing block. */
#define netlink_buffer() ((struct nlmsghdr[32]){0})

/*
 * Sends `size` bytes of messages, of which exactly one asks to be acknowledged, and waits for that.
 * `on_reply` may be NULL. Returns 0, or -1 with the first failure in errno.
 */
int netlink_exchange(int bus, const void *messages, size_t size, mnl_cb_t on_reply, void *arg);
