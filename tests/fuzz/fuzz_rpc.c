/*
 * A peer that serves every method of the schema, or has called one, hears the input: once whole and
 * once in pieces. It must do and say the same both times.
 *
 *     's' CUTS FRAMES            a server
 *     'c' CUTS METHOD FRAMES     a client, with requests 1 to 3 and streams 1 to 3
 */
#include "fuzz.h"

#include "fuzz/methods.h"
#include "rpc/encode.h"
#include "rpc/stream.h"

#define WRITE_MAX 100

struct tap {
    struct rpc_stream stream;
    uint64_t allowed; /* a receiver's: all that it has granted and not yet been sent */
    struct tap *next;
};

static const struct rpc_method *const methods[] = {FUZZ_METHODS};

static struct {
    struct rpc_peer peer;
    struct tap *taps;
    struct buf *story;
    unsigned handled, unanswered;
} run;

static void on_output(struct rpc_peer *peer)
{
}

/* Odd streams get no more credit than they start with, and even ones next to none. */
static void on_data(struct rpc_stream *stream, uint64_t offset, const void *data, size_t size)
{
    struct tap *tap = container_of(stream, struct tap, stream);

    require(size > 0 && size <= tap->allowed && offset <= INT64_MAX && !stream->ended);
    buf_printf(run.story, "data %u %ju ", stream->id, offset);
    buf_append(run.story, data, size);
    tap->allowed -= size;
    if (stream->id % 2 == 0 && tap->allowed == 0)
        rpc_stream_allow(stream, tap->allowed = WRITE_MAX);
    require(stream->credit == tap->allowed);
}

static void on_end(struct rpc_stream *stream)
{
    buf_printf(run.story, "end %u", stream->id);
}

static void on_room(struct rpc_stream *stream)
{
    static const uint8_t zeros[WRITE_MAX];

    buf_printf(run.story, "credit %u %ju", stream->id, stream->credit);
    rpc_stream_write(stream, stream->offset, zeros, MIN(stream->credit, sizeof zeros));
}

static void open_tap(uint32_t id, bool receives)
{
    struct tap *tap = mem_new(struct tap);

    tap->stream = receives ? (struct rpc_stream){on_data, on_end, .contiguous = id % 4 < 2}
                           : (struct rpc_stream){.on_room = on_room};
    tap->next = run.taps;
    run.taps = tap;
    if (rpc_stream_open(&tap->stream, &run.peer, id, &failure) == 0 && id % 2 == 0)
        tap->stream.credit = WRITE_MAX;
    tap->allowed = tap->stream.credit;
}

static void note(const struct rpc_type *type, const void *value)
{
    require_sound(type, value);
    rpc_encode(run.story, type, value);
    run.handled++;
}

static void on_cancel(struct rpc_call *call)
{
    run.unanswered--;
    rpc_refuse(call, HUTCH_ERR_CANCELLED, "cancelled");
}

static void serve(struct rpc_call *call, const void *params)
{
    const struct rpc_type *type = call->method->params;

    note(type, params);
    for (size_t i = 0; i < type->field_count; i++) {
        const struct rpc_field *field = &type->fields[i];
        const uint32_t *id = (const void *)((const char *)params + field->offset);

        if ((field->kind == RPC_UPLOAD || field->kind == RPC_DOWNLOAD) && *id)
            open_tap(*id, field->kind == RPC_UPLOAD);
    }
    if (call->id % 2 == 0) {
        rpc_reply(call, NULL);
        return;
    }
    call->on_cancel = on_cancel;
    require(++run.unanswered <= RPC_CALLS_MAX);
}

static void on_reply(void *arg, const struct error *err, const void *result)
{
    const struct rpc_method *method = arg;

    require(!err != !result && run.unanswered-- > 0);
    if (result)
        note(method->result, result);
    else
        buf_printf(run.story, "error %d %s", err->code, err->message);
}

static const struct rpc_service *every_method(void)
{
    static struct rpc_route routes[ARRAY_SIZE(methods)];
    static const struct rpc_service service = {routes, ARRAY_SIZE(routes)};

    for (size_t i = routes[0].method ? SIZE_MAX : 0; i < ARRAY_SIZE(routes); i++)
        routes[i] = (struct rpc_route){.method = methods[i], .serve = serve};
    return &service;
}

static void call(const struct rpc_method *method)
{
    for (uint32_t id = 1; id <= 3; id++) {
        assert_ok(rpc_request(&run.peer, method, NULL, on_reply, (void *)method, NULL, &failure));
        run.unanswered++;
        open_tap(id, id < 3);
    }
}

/* msgpack-c must end each frame where the scanner does. Returns how many bytes the frames have. */
static size_t measure_frames(struct input input)
{
    size_t total = 0;

    for (ssize_t size;
         (size = frame_scan(&(struct frame_scanner){0}, input.data, input.size, &failure)) > 0;) {
        auto_with(msgpack_unpacked_destroy) msgpack_unpacked unpacked = {0};
        size_t end = 0;

        require(msgpack_unpack_next(&unpacked, (const char *)input.data, input.size, &end) > 0);
        require(end == (size_t)size);
        total += input_take(&input, end).size;
    }
    return total;
}

static bool converse(const struct rpc_method *called, struct input input, struct cuts cuts,
                     struct buf *story)
{
    int result = 0;

    run = (typeof(run)){.story = story};
    rpc_peer_init(&run.peer, called ? NULL : every_method(), on_output);
    if (called)
        call(called);
    while (input.size > 0 && result == 0) {
        struct input piece = input_take(&input, cuts_next(&cuts));

        buf_append(&run.peer.in, piece.data, piece.size);
        result = rpc_peer_dispatch(&run.peer, &failure);
    }
    if (result < 0)
        buf_printf(story, "fatal %d %s", failure.code, failure.message);
    require(measure_frames(input_of(&run.peer.out)) == run.peer.out.size);
    buf_append(story, run.peer.out.data, run.peer.out.size);

    rpc_peer_close(&run.peer, &(struct error){HUTCH_ERR_UNAVAILABLE});
    require(run.unanswered == 0);
    while (run.taps) {
        auto_free struct tap *tap = run.taps;

        require(!tap->stream.peer);
        run.taps = tap->next;
    }
    return result == 0 && run.handled > 0;
}

bool fuzz_rpc(struct input input)
{
    bool is_client = input_byte(&input) == 'c', accepted;
    struct cuts cuts = input_cuts(&input);
    const struct rpc_method *called =
        is_client ? methods[input_byte(&input) % ARRAY_SIZE(methods)] : NULL;
    auto_buf struct buf whole = {0}, cut = {0};

    measure_frames(input);
    accepted = converse(called, input, (struct cuts){0}, &whole);
    require(converse(called, input, cuts, &cut) == accepted);
    require_same(&whole, &cut);
    return accepted;
}
