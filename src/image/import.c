#include "image/import.h"

#include "base/fs.h"
#include "base/log.h"
#include "base/spawn.h"
#include "base/text.h"
#include "image/catalog.h"
#include "image/oci.h"
#include "image/record.h"
#include "rpc/encode.h"
#include "rpc/value.h"

#include <fcntl.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/pidfd.h>
#include <sys/socket.h>

/* How long the archive may stand still, and how long unpacking may take once it is all there. */
#define STALL_MS (10 * 60 * 1000)
#define UNPACK_MS (60 * 60 * 1000)

/* On workers. */

static int open_files(struct import *import, struct error *err)
{
    const char *folder = fs_path(RECORD_ROOTS, import->state_dir);

    if (fs_make_dirs(folder, 0755, err) < 0)
        return -1;
    if ((import->spool = open(folder, O_TMPFILE | O_RDWR | O_CLOEXEC, 0600)) < 0 ||
        (import->root = open(folder, O_TMPFILE | O_WRONLY | O_CLOEXEC, 0600)) < 0)
        return error_sys(err, "cannot make a file in %s", folder);
    return 0;
}

static int start_unpacker(struct job *job, struct error *err)
{
    struct import *import = container_of(job, struct import, job);
    auto_close int request = memfd_create("request", MFD_CLOEXEC), its_end = -1;
    auto_buf struct buf encoded = {0};
    char program[PATH_MAX];
    int ends[2];

    if (request < 0 || socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) < 0)
        return error_sys(err, "cannot make a socket");
    import->socket = ends[0];
    its_end = ends[1];
    fcntl(import->socket, F_SETFL, O_NONBLOCK);

    rpc_encode(&encoded, &rpc_type_unpack_request, &import->request);
    if (fs_write_all(request, encoded.data, encoded.size, err) < 0 || open_files(import, err) < 0 ||
        spawn_find_own("hutch-unpacker", program, err) < 0)
        return -1;
    import->pidfd = spawn_start(
        &(struct spawn){
            .argv = (const char *[]){program, log_number(import->uid), NULL},
            .env = (const char *[]){NULL},
            .fds = (int[]){-1, -1, STDERR_FILENO, its_end, request, import->spool, import->root},
            .fd_count = UNPACKER_END_FD,
            .detached = true,
        },
        err);
    return import->pidfd < 0 ? -1 : 0;
}

/* The unpacker has read a stranger's bytes, so its word is checked like a stranger's. */
static int check_reply(const struct inner_unpack_reply *reply, struct error *err)
{
    if (reply->error)
        return error_set(err, reply->error->code ?: HUTCH_ERR_INTERNAL, "%s",
                         reply->error->message);
    if (!reply->config || (reply->digest && !oci_digits(reply->digest)))
        return error_set(err, HUTCH_ERR_INTERNAL, "the unpacker's reply makes no sense");
    for (size_t i = 0; i < reply->config->env.count; i++) {
        if (strchr(reply->config->env.items[i].key, '='))
            return error_set(err, HUTCH_ERR_INVALID_ARGUMENT, "a variable's name has a '='");
    }
    return 0;
}

static int store(struct import *import, int status, struct error *err)
{
    auto_value struct inner_unpack_reply *reply = NULL;
    struct hutch_image info = {.name = import->request.import->name};

    if (import->reply.size == 0)
        return error_set(err, HUTCH_ERR_INTERNAL,
                         "the unpacker ended with status %d; it may have run out of memory",
                         status);
    reply = rpc_value_parse(&rpc_type_unpack_reply, import->reply.data, import->reply.size, err);
    if (!reply)
        return error_wrap(err, "its configuration cannot be used");
    if (check_reply(reply, err) < 0)
        return -1;
    info.digest = reply->digest;
    info.config = reply->config;
    import->image = catalog_add(import->state_dir, import->tenant, &info,
                                fs_path("/proc/self/fd/%d", import->root), import->space, err);
    return import->image ? 0 : -1;
}

/* The root is hashed only when nobody can write to it any more. Closing a large file is slow. */
static int conclude(struct job *job, struct error *err)
{
    struct import *import = container_of(job, struct import, job);
    int status = 0, result = -1;

    if (import->pidfd >= 0) {
        pidfd_send_signal(import->pidfd, SIGKILL, NULL, 0);
        status = spawn_reap(import->pidfd);
    }
    fd_close(&import->pidfd);
    fd_close(&import->socket);
    fd_close(&import->spool);
    if (import->failure.code)
        *err = import->failure;
    else
        result = store(import, status, err);
    fd_close(&import->root);
    return result;
}

/* On the loop. */

static void on_concluded(struct job *job, const struct error *err)
{
    struct import *import = container_of(job, struct import, job);
    auto_image struct image *image = import->image;

    buf_fini(&import->pending);
    buf_fini(&import->reply);
    import->done(import, image, err);
}

static void finish(struct import *import)
{
    ev_io_stop(import->engine->loop, &import->readable);
    ev_io_stop(import->engine->loop, &import->writable);
    ev_timer_stop(import->engine->loop, &import->silence);
    import->state = IMPORT_FINISHING;
    import->job = (struct job){.run = conclude, .done = on_concluded};
    workers_submit(import->engine->workers, &import->job);
}

void import_cancel(struct import *import, const struct error *why)
{
    if (import->state == IMPORT_FINISHING)
        return;
    import->failure = *why;
    if (import->state == IMPORT_FEEDING)
        finish(import);
}

static void on_silence(struct ev_loop *loop, ev_timer *timer, int events)
{
    struct import *import = container_of(timer, struct import, silence);
    struct error why;

    (void)error_set(&why, HUTCH_ERR_TIMEOUT, "%s",
                    import->ended ? "unpacking took too long" : "the archive stopped arriving");
    import_cancel(import, &why);
}

static void wait_for(struct import *import, uint64_t ms)
{
    import->silence.repeat = engine_seconds(import->engine, ms);
    ev_timer_again(import->engine->loop, &import->silence);
}

static void on_readable(struct ev_loop *loop, ev_io *watcher, int events)
{
    struct import *import = container_of(watcher, struct import, readable);
    ssize_t got = buf_read(&import->reply, import->socket, 64 * KiB);

    if (import->reply.size > UNPACKER_REPLY_MAX)
        (void)error_set(&import->failure, HUTCH_ERR_TOO_LARGE, "its configuration is over %llu KiB",
                        UNPACKER_REPLY_MAX / KiB);
    if (import->failure.code || got == 0 || (got < 0 && errno != EAGAIN && errno != EINTR))
        finish(import);
}

static void on_writable(struct ev_loop *loop, ev_io *watcher, int events)
{
    struct import *import = container_of(watcher, struct import, writable);

    /* An unpacker that has stopped reading is about to say why. */
    if (import->pending.size > 0 && buf_write(&import->pending, import->socket) < 0 &&
        errno != EAGAIN && errno != EINTR) {
        ev_io_stop(loop, watcher);
        return;
    }
    wait_for(import, import->ended ? UNPACK_MS : STALL_MS);
    if (import->pending.size == 0) {
        ev_io_stop(loop, watcher);
        if (import->ended)
            shutdown(import->socket, SHUT_WR);
    }
    import->on_room(import);
}

static void feed(struct import *import)
{
    if (import->state == IMPORT_FEEDING)
        ev_io_start(import->engine->loop, &import->writable);
}

void import_write(struct import *import, const void *data, size_t size)
{
    buf_append(&import->pending, data, size);
    feed(import);
}

void import_end(struct import *import)
{
    import->ended = true;
    feed(import);
}

static void on_started(struct job *job, const struct error *err)
{
    struct import *import = container_of(job, struct import, job);

    if (err)
        import->failure = *err;
    if (import->failure.code) {
        finish(import);
        return;
    }
    import->state = IMPORT_FEEDING;
    ev_io_init(&import->readable, on_readable, import->socket, EV_READ);
    ev_io_init(&import->writable, on_writable, import->socket, EV_WRITE);
    ev_init(&import->silence, on_silence);
    ev_io_start(import->engine->loop, &import->readable);
    feed(import);
}

void import_start(struct import *import)
{
    import->socket = import->pidfd = import->spool = import->root = -1;
    import->job = (struct job){.run = start_unpacker, .done = on_started};
    workers_submit(import->engine->workers, &import->job);
}
