/*
 * libhutch: a client for hutchd, for C and C++. `pkg-config --cflags --libs hutch` finds it.
 *
 * It starts no thread, touches no signal and never raises SIGPIPE. Handles share nothing; each
 * belongs to one thread at a time. If memory runs out, it aborts.
 *
 * Calls. <hutch/calls.h> has two functions for each method. In both, `params` is copied before the
 * function returns, and may be NULL if no field is needed.
 *
 *     int hutch_METHOD(hutch, params, &result)
 *         Blocks until the reply, and returns 0 or -1. Release the result with hutch_free(), or
 *         pass NULL to do without. The callbacks of streams and of other calls run meanwhile.
 *
 *     uint32_t hutch_METHOD_async(hutch, params, done, arg)
 *         Queues the call and returns its id. `done`, unless NULL, then runs exactly once, with
 *         either an error or a result. If the call cannot start, the id is 0 and `done` never runs.
 *
 * The `descriptor` in the result of hutch_port_open() belongs to whoever is given that result, and
 * hutch_free() does not close it.
 *
 * Callbacks run only inside hutch_dispatch(), hutch_close() and blocking calls. What they are given
 * is valid until they return. A callback may use every function but those, which then do nothing
 * and fail with HUTCH_ERR_INVALID_STATE.
 */
#pragma once

#include <hutch/calls.h>

#ifdef __cplusplus
extern "C" {
#endif

/*
 * A handle that is not yet connected. It remembers the protocol of its user's headers, so that a
 * later library reads no field that their structs lack. An earlier library refuses to connect.
 */
#define hutch_new() hutch_new_for(HUTCH_PROTOCOL)
struct hutch *hutch_new_for(uint32_t protocol);

/*
 * Connects without blocking, and returns 0 or -1. A NULL path means $HUTCH_SOCKET, or else the
 * daemon's default. The path "fd:N" adopts a duplicate of descriptor N. A handle may try again
 * after a failure, but holds one connection in its life.
 */
int hutch_connect(struct hutch *hutch, const char *path);

/*
 * Takes over an open connection to the daemon, which nothing else may use meanwhile. Returns 0,
 * after which hutch_close() closes `fd`, or -1.
 */
int hutch_adopt(struct hutch *hutch, int fd);

/*
 * Drops what is not yet sent, fails every call under way with HUTCH_ERR_CANCELLED, and frees the
 * handle, which may be NULL. Returns 0, except inside a callback.
 */
int hutch_close(struct hutch *hutch);

/*
 * Why the last function that failed on this handle did so. Valid until the handle is next used.
 * The message may quote a guest: escape it before it reaches a terminal.
 */
const struct hutch_error *hutch_last_error(const struct hutch *hutch);

/* The code as the protocol spells it, such as "not_found". */
const char *hutch_code_name(enum hutch_code code);

/* Releases the result of a blocking call, which may outlive its handle. NULL is ignored. */
void hutch_free(const void *result);

/*
 * Asks the daemon to give up a call. Its callback still runs, with HUTCH_ERR_CANCELLED or, if it
 * was too late, its own outcome. The id of a call that has ended is ignored.
 */
void hutch_cancel(struct hutch *hutch, uint32_t call);

/*
 * For an event loop: before each sleep ask hutch_events() what to wait for on hutch_fd(), level-
 * triggered, and call hutch_dispatch() when any of it happens.
 */

/* The same from hutch_connect() until hutch_close(), and -1 before. */
int hutch_fd(const struct hutch *hutch);

/* POLLIN, with POLLOUT while something waits to be sent; 0 without a connection. */
short hutch_events(const struct hutch *hutch);

/*
 * Sends and receives what it can without blocking, and runs callbacks. Returns 0, or -1 once the
 * connection is lost, by when every call has failed.
 */
int hutch_dispatch(struct hutch *hutch);

/*
 * Streams carry bytes beside a call. Open one, and put its id in a field of that call's
 * parameters. It lasts until the call ends or fails to start; from then on its callback never runs,
 * and its id is ignored. Both of the functions that open one return 0 on failure.
 */

/* How many bytes a sender may be ahead of its receiver. */
#define HUTCH_STREAM_WINDOW 262144

/* `offset` is where `data` lies in the source; a jump forward means that bytes were lost. */
typedef void hutch_data_fn(void *arg, uint64_t offset, const void *data, size_t size);
typedef void hutch_end_fn(void *arg, uint32_t stream);
typedef void hutch_room_fn(void *arg, uint32_t stream);

/* From the sandbox. Every byte is delivered before the call ends. */
uint32_t hutch_download_open(struct hutch *hutch, hutch_data_fn *on_data, void *arg);

/* For a download that can end before its call, as a port's do. `on_end` gets the same `arg`. */
void hutch_download_on_end(struct hutch *hutch, uint32_t stream, hutch_end_fn *on_end);

/* While a download is held its sender gets no credit, so at most a window more of it arrives. */
void hutch_download_hold(struct hutch *hutch, uint32_t stream, bool held);

/*
 * To the sandbox. `on_room`, unless NULL, runs once the call is on its way, and then whenever
 * hutch_upload_room() may have grown. It should write until it has run out of room or of data.
 */
uint32_t hutch_upload_open(struct hutch *hutch, hutch_room_fn *on_room, void *arg);

/* How many bytes hutch_upload_write() would take now: none before the call has started. */
size_t hutch_upload_room(struct hutch *hutch, uint32_t stream);

/* Queues as many of the bytes as there is room for, and returns how many that is. */
size_t hutch_upload_write(struct hutch *hutch, uint32_t stream, const void *data, size_t size);

/* Says that there is no more. */
void hutch_upload_end(struct hutch *hutch, uint32_t stream);

/*
 * Reads the record at the front of what the stream of `file.watch` has brought, and returns its
 * size. Release `*change` with hutch_free(). Returns 0 if it is not all there yet, and -1 if the
 * guest has sent something else.
 */
ptrdiff_t hutch_file_change_parse(const void *data, size_t size,
                                  const struct hutch_file_change **change);

#ifdef __cplusplus
}
#endif
