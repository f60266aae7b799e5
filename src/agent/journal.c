#include "agent/journal.h"

#include "agent/memory.h"
#include "agent/pipe.h"
#include "agent/pty.h"
#include "base/mem.h"

#include <fcntl.h>
#include <sys/ioctl.h>

/* Every journal may have this much, whatever the budget says. */
#define JOURNAL_MIN (4 * KiB)
/* More than a terminal can hold, which it will not tell. */
#define TERMINAL_BUFFER_MAX (256 * KiB)
/* A flood is taken in pieces this large, so that its writer and the agent take fewer turns. */
#define BULK_SIZE (256 * KiB)
#define KEEP_PLACE_S 10.0

static struct list journals = LIST_INITIALIZER(journals);
static size_t total_capacity;

static bool is_complete(const struct journal *journal)
{
    return journal->end == journal->limit;
}

static bool is_sealed(const struct journal *journal)
{
    return journal->limit != UINT64_MAX;
}

/* Points at `offset` in the ring, and cuts `*size` where the ring wraps. */
static uint8_t *locate(const struct journal *journal, uint64_t offset, size_t *size)
{
    size_t at = (offset - journal->origin) % journal->capacity;

    *size = MIN(*size, journal->capacity - at);
    return journal->ring + at;
}

/* How many of the newest bytes must stay, because a streaming reader may not have had them. */
static size_t pinned(const struct journal *journal)
{
    /* A smaller ring would fill before its reader had any cause to grant more credit. */
    size_t in_flight = journal->capacity > RPC_STREAM_WINDOW ? RPC_STREAM_WINDOW : 0;
    uint64_t oldest = journal->awaited ? journal->place : UINT64_MAX;

    list_each (reader, &journal->readers, struct journal_reader, node) {
        if (reader->streams)
            oldest = MIN(oldest, reader->offset);
    }
    oldest -= MIN(oldest, in_flight);
    return journal->end - MAX(MIN(oldest, journal->end), journal->start);
}

static void drop_beyond(struct journal *journal, size_t size)
{
    if (journal->end - journal->start > size)
        journal->start = journal->end - size;
}

/* Moves the newest bytes that fit to the front of a new ring. */
static void resize(struct journal *journal, size_t capacity)
{
    uint8_t *ring = mem_resize(NULL, capacity, 1);

    drop_beyond(journal, capacity);
    for (uint64_t offset = journal->start; offset < journal->end;) {
        size_t size = journal->end - offset;
        const uint8_t *data = locate(journal, offset, &size);

        memcpy(ring + (offset - journal->start), data, size);
        offset += size;
    }
    free(journal->ring);
    total_capacity = total_capacity - journal->capacity + capacity;
    journal->ring = ring;
    journal->capacity = capacity;
    journal->origin = journal->start;
}

/* The largest ring that can give up half: one that is abandoned, or larger than `wanted`. */
static struct journal *find_donor(size_t wanted)
{
    struct journal *donor = NULL;

    list_each (journal, &journals, struct journal, node) {
        bool abandoned = is_complete(journal) && list_empty(&journal->readers);

        if (journal->capacity > (donor ? donor->capacity : JOURNAL_MIN) &&
            (abandoned || journal->capacity > wanted) && pinned(journal) <= journal->capacity / 2)
            donor = journal;
    }
    return donor;
}

static void try_grow(struct journal *journal)
{
    size_t wanted = MAX(journal->capacity * 2, JOURNAL_MIN);

    if (wanted > JOURNAL_MAX)
        return;
    while (wanted > JOURNAL_MIN && total_capacity - journal->capacity + wanted > memory.journals) {
        struct journal *donor = find_donor(wanted);

        if (!donor)
            return;
        resize(donor, donor->capacity / 2);
    }
    resize(journal, wanted);
    if (wanted == JOURNAL_MAX)
        fcntl(journal->pipe[PIPE_READ], F_SETPIPE_SZ, (int)BULK_SIZE);
}

static void wake(struct journal_reader *reader)
{
    ev_feed_event(EV_DEFAULT, reader->wake, EV_CUSTOM);
}

static void wake_all(struct journal *journal)
{
    list_each (reader, &journal->readers, struct journal_reader, node)
        wake(reader);
}

static void resume(struct journal *journal)
{
    if (journal->pipe[PIPE_READ] < 0)
        return;
    ev_io_start(EV_DEFAULT, &journal->readable);
    /* Only a read that finds nothing shows that a terminal has given all that it had. */
    if (journal->terminal && is_sealed(journal))
        ev_feed_event(EV_DEFAULT, &journal->readable, EV_READ);
}

static void give_up_pipe(struct journal *journal)
{
    ev_io_stop(EV_DEFAULT, &journal->readable);
    fd_close(&journal->pipe[PIPE_WRITE]);
    if (journal->pipe[PIPE_READ] >= 0)
        pipe_drain(take_fd(&journal->pipe[PIPE_READ]));
}

static void on_readable(struct ev_loop *loop, ev_io *watcher, int events)
{
    struct journal *journal = container_of(watcher, struct journal, readable);
    size_t held = journal->end - journal->start, room;
    uint8_t *at;
    ssize_t size;

    if (is_complete(journal)) {
        give_up_pipe(journal);
        return;
    }
    if (held == journal->capacity)
        try_grow(journal);
    room = journal->capacity - (held < journal->capacity ? held : pinned(journal));
    if (room == 0 || (held == JOURNAL_MAX && room < BULK_SIZE)) {
        ev_io_stop(loop, watcher);
        return;
    }
    room = MIN(room, journal->limit - journal->end);
    at = locate(journal, journal->end, &room);
    size = read(watcher->fd, at, room);
    if (size > 0)
        journal->end += (size_t)size;
    else if (is_sealed(journal))
        journal->limit = journal->end; /* there was less than the seal counted on */
    drop_beyond(journal, journal->capacity);
    resume(journal);
    wake_all(journal);
}

static void on_kept_enough(struct ev_loop *loop, ev_timer *watcher, int events)
{
    struct journal *journal = container_of(watcher, struct journal, keeping);

    ev_timer_stop(loop, watcher);
    journal->awaited = 0;
    resume(journal);
}

void journals_forget_places(void)
{
    list_each (journal, &journals, struct journal, node) {
        if (journal->awaited)
            on_kept_enough(EV_DEFAULT, &journal->keeping, 0);
    }
}

int journal_init(struct journal *journal, struct error *err)
{
    *journal = (struct journal){.limit = UINT64_MAX};
    ev_timer_init(&journal->keeping, on_kept_enough, 0, KEEP_PLACE_S);
    list_init(&journal->readers);
    list_append(&journals, &journal->node);
    if (pipe_open(journal->pipe, PIPE_READ, err) < 0)
        return -1;
    ev_io_init(&journal->readable, on_readable, journal->pipe[PIPE_READ], EV_READ);
    resume(journal);
    return 0;
}

int journal_use_terminal(struct journal *journal, const struct hutch_terminal *size,
                         struct error *err)
{
    give_up_pipe(journal);
    if (pty_open(journal->pipe, size, err) < 0)
        return -1;
    journal->terminal = true;
    ev_io_set(&journal->readable, journal->pipe[PIPE_READ], EV_READ);
    resume(journal);
    return 0;
}

void journal_fini(struct journal *journal)
{
    ev_timer_stop(EV_DEFAULT, &journal->keeping);
    give_up_pipe(journal);
    list_remove(&journal->node);
    total_capacity -= journal->capacity;
    free(journal->ring);
}

void journal_seal(struct journal *journal)
{
    int waiting = journal->terminal ? TERMINAL_BUFFER_MAX : 0;

    if (!journal->terminal)
        ioctl(journal->pipe[PIPE_READ], FIONREAD, &waiting);
    journal->limit = journal->end + (unsigned)waiting;
    fd_close(&journal->pipe[PIPE_WRITE]);
    resume(journal);
    wake_all(journal);
}

uint64_t journal_size(const struct journal *journal)
{
    return is_sealed(journal) && !journal->terminal ? journal->limit : journal->end;
}

static void on_room(struct rpc_stream *stream)
{
    wake(container_of(stream, struct journal_reader, stream));
}

int journal_reader_open(struct journal_reader *reader, struct rpc_peer *peer, uint32_t stream,
                        struct error *err)
{
    reader->stream.on_room = on_room;
    reader->streams = stream != 0;
    return stream ? rpc_stream_open(&reader->stream, peer, stream, err) : 0;
}

void journal_reader_attach(struct journal_reader *reader, struct journal *journal, uint64_t offset)
{
    reader->journal = journal;
    reader->offset = offset;
    list_append(&journal->readers, &reader->node);
    if (journal->awaited > 0 && --journal->awaited == 0)
        resume(journal);
    wake(reader);
}

void journal_reader_keep_place(struct journal_reader *reader)
{
    struct journal *journal = reader->journal;

    if (!reader->streams)
        return;
    journal->place = journal->awaited ? MIN(journal->place, reader->offset) : reader->offset;
    journal->awaited++;
    ev_timer_again(EV_DEFAULT, &journal->keeping);
}

void journal_reader_close(struct journal_reader *reader)
{
    rpc_stream_close(&reader->stream);
    list_remove(&reader->node);
    if (reader->journal)
        resume(take_ptr(reader->journal));
}

static void skip_gap(struct journal_reader *reader)
{
    if (reader->offset < reader->journal->start) {
        reader->dropped += reader->journal->start - reader->offset;
        reader->offset = reader->journal->start;
    }
}

bool journal_reader_pump(struct journal_reader *reader)
{
    struct journal *journal = reader->journal;

    skip_gap(reader);
    while (reader->stream.peer && reader->offset < journal->end) {
        size_t room = rpc_stream_room(&reader->stream);
        size_t size = MIN(room, journal->end - reader->offset);
        const uint8_t *data = locate(journal, reader->offset, &size);

        if (size == 0)
            return false;
        rpc_stream_write(&reader->stream, reader->offset, data, size);
        reader->offset += size;
        resume(journal);
    }
    return is_complete(journal);
}

struct hutch_bytes journal_reader_rest(struct journal_reader *reader)
{
    struct journal *journal = reader->journal;
    struct hutch_bytes rest = {0};

    skip_gap(reader);
    if (reader->offset >= journal->end)
        return rest;
    if (journal->origin != journal->start)
        resize(journal, journal->capacity);
    rest.size = journal->end - reader->offset;
    rest.data = locate(journal, reader->offset, &rest.size);
    reader->offset = journal->end;
    return rest;
}
