#include "puppet.h"

#include "base/fs.h"

#include <msgpack.h>
#include <sys/socket.h>
#include <sys/un.h>

#define CALLS_MAX 64
#define STREAMS_MAX 4

struct pending {
    uint32_t id, streams[STREAMS_MAX];
    uint64_t offsets[STREAMS_MAX];
};

bool puppet_needs_tenant;
void (*puppet_spy)(const char *method, const char *sandbox);

static struct sockaddr_un address = {AF_UNIX};
static int listener = -1, peer = -1;
static bool has_tenant;
static struct buf in;
static struct pending calls[CALLS_MAX];
static size_t call_count;

static void hang_up(void)
{
    fd_close(&peer);
    buf_fini(&in);
    call_count = 0;
    has_tenant = false;
}

const char *puppet_open(void)
{
    snprintf(address.sun_path, sizeof address.sun_path, "%s/puppet", fuzz_scratch);
    listener = socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0);
    require(bind(listener, (struct sockaddr *)&address, sizeof address) == 0);
    require(listen(listener, CALLS_MAX) == 0);
    return address.sun_path;
}

void puppet_close(void)
{
    hang_up();
    fd_close(&listener);
    unlink(address.sun_path);
}

/* Just enough MessagePack to write a frame. */

static void put_number(struct buf *out, uint64_t number)
{
    buf_append(out, "\xcf", 1);
    buf_append(out, &(uint64_t){htobe64(number)}, sizeof number);
}

static void put_bytes(struct buf *out, char kind, struct input bytes)
{
    buf_append(out, &kind, 1);
    buf_append(out, &(uint32_t){htobe32((uint32_t)bytes.size)}, sizeof(uint32_t));
    buf_append(out, bytes.data, bytes.size);
}

static void put_text(struct buf *out, const char *text)
{
    put_bytes(out, '\xdb', (struct input){(const uint8_t *)text, strlen(text)});
}

static void say(struct buf *frame)
{
    if (send(peer, frame->data, frame->size, MSG_NOSIGNAL) != (ssize_t)frame->size)
        hang_up();
    buf_fini(frame);
}

static void answer(uint32_t id, bool fails, struct input what)
{
    auto_free char *code = input_text(what);
    struct buf frame = {0};

    buf_append(&frame, "\x94\x01", 2);
    put_number(&frame, id);
    if (fails) {
        buf_append(&frame, "\x83", 1);
        put_text(&frame, "code");
        put_text(&frame, code);
        put_text(&frame, "message");
        put_text(&frame, "it says \"no\"\r\n");
        put_text(&frame, "retryable");
        buf_append(&frame, "\xc2\xc0", 2);
    } else {
        buf_append(&frame, "\xc0", 1);
        buf_append(&frame, what.data, what.size);
    }
    say(&frame);
}

static void notify(uint8_t letter, struct input part)
{
    size_t i = input_byte(&part) % STREAMS_MAX;
    struct buf frame = {0};

    buf_append(&frame, "\x93\x02", 2);
    put_text(&frame, letter == 's'   ? "stream.data"
                     : letter == 'k' ? "stream.credit"
                                     : "stream.end");
    buf_append(&frame, letter == 's' ? "\x91\x83" : letter == 'k' ? "\x91\x82" : "\x91\x81", 2);
    put_text(&frame, "stream");
    put_number(&frame, calls[0].streams[i]);
    if (letter == 'k') {
        put_text(&frame, "bytes");
        put_number(&frame, 64 * KiB);
    } else if (letter == 's') {
        put_text(&frame, "offset");
        put_number(&frame, calls[0].offsets[i]);
        put_text(&frame, "data");
        put_bytes(&frame, '\xc6', part);
        calls[0].offsets[i] += part.size;
    }
    say(&frame);
}

void puppet_act(uint8_t letter, struct input part)
{
    struct pending oldest = calls[0];

    if (letter == 'x')
        hang_up();
    if (call_count == 0)
        return;
    if (letter == 's' || letter == 'z' || letter == 'k')
        notify(letter, part);
    if (letter != 'r' && letter != 'e' && letter != 'n')
        return;
    memmove(calls, calls + 1, --call_count * sizeof *calls);
    if (letter == 'n')
        calls[call_count++] = oldest;
    else
        answer(oldest.id, letter == 'e', part);
}

static char *text_of(msgpack_object object)
{
    require(object.type == MSGPACK_OBJECT_STR);
    return mem_check(strndup(object.via.str.ptr, object.via.str.size));
}

static void take_call(const msgpack_object *frame)
{
    auto_free char *method = text_of(frame[2]), *sandbox = NULL;
    msgpack_object_map params = frame[3].via.array.ptr[0].via.map;
    struct pending call = {(uint32_t)frame[1].via.u64};
    size_t streams = 0;

    if (text_equal(method, "connection.assume")) {
        has_tenant = true;
        answer(call.id, false, (struct input){(const uint8_t *)"\x80", 1});
        return;
    }
    for (size_t i = 0; i < params.size; i++) {
        auto_free char *key = text_of(params.ptr[i].key);

        if (text_equal(key, "sandbox"))
            sandbox = text_of(params.ptr[i].val);
        if (strstr(key, "stream") || strstr(key, "put"))
            call.streams[streams++] = (uint32_t)params.ptr[i].val.via.u64;
    }
    require(has_tenant || !puppet_needs_tenant);
    if (puppet_spy)
        puppet_spy(method, sandbox);
    if (call_count < CALLS_MAX)
        calls[call_count++] = call;
}

bool puppet_listen(void)
{
    msgpack_unpacked frame;
    size_t used = 0;
    ssize_t size;

    if (peer < 0)
        return (peer = accept4(listener, NULL, NULL, SOCK_NONBLOCK)) >= 0;
    size = buf_read(&in, peer, 64 * KiB);
    if (size == 0 || (size < 0 && errno != EAGAIN)) {
        hang_up();
        return true;
    }
    msgpack_unpacked_init(&frame);
    while (in.size > 0 &&
           msgpack_unpack_next(&frame, (char *)in.data, in.size, &used) == MSGPACK_UNPACK_SUCCESS) {
        if (frame.data.via.array.ptr[0].via.u64 == 0)
            take_call(frame.data.via.array.ptr);
        buf_consume(&in, MIN(used, in.size));
        used = 0;
    }
    msgpack_unpacked_destroy(&frame);
    return size > 0;
}
