/*
 * The agent link, on sockets whose other ends are here. The loop never runs: watchers are invoked
 * by hand. After the mode and the cuts, each part is a letter and its arguments.
 *
 *     'h' CUTS PARTS    a host hears a hostile guest, whole and in pieces, to the same end
 *     'g' CUTS PARTS    a guest hears a hostile host
 *     'w' CUTS PARTS    both are honest, the wire is not, and each call still arrives exactly once
 */
#include "fuzz.h"

#include "rpc/link.h"
#include "rpc/packet.h"

#include <sys/socket.h>

#define CALLS_MAX 64
#define BULK_MAX (256 * KiB)
#define ROUNDS_MAX 100

struct end {
    struct link link;
    int far;         /* the other end of its socket */
    struct buf said; /* and not yet delivered */
    bool has_faulted;
};

static const struct rpc_method echo = {
    .name = "echo", .params = &rpc_type_stream_data_params, .result = &rpc_type_stream_data_params};

static struct ev_loop *loop;
static struct {
    struct end host, guest;
    struct buf calls[CALLS_MAX];
    size_t asked, served, answered, bulk;
    bool honest;
} run;

static int dial(struct link *link)
{
    struct end *end = container_of(link, struct end, link);
    int fds[2];

    require(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0, fds) == 0);
    fd_close(&end->far);
    end->far = fds[1];
    return fds[0];
}

static void on_fault(struct link *link, const struct error *err)
{
    failure = *err;
    assert_ok(run.honest ? -1 : 0);
    require(link->fd < 0 && !link->up && !link->dialling);
    container_of(link, struct end, link)->has_faulted = true;
}

static void require_call(const struct hutch_stream_data_params *params, size_t number)
{
    require(number < run.asked && params->offset == number);
    require(input_equal((struct input){params->data.data ?: "", params->data.size},
                        input_of(&run.calls[number])));
}

static void serve(struct rpc_call *call, const void *params)
{
    if (run.honest)
        require_call(params, run.served);
    run.served++;
    rpc_reply(call, params);
}

static void on_reply(void *arg, const struct error *err, const void *result)
{
    if (result && run.honest)
        require_call(result, run.answered);
    run.answered += result != NULL;
}

static void ask(struct input text, size_t times)
{
    struct buf *data = &run.calls[run.asked];
    struct hutch_stream_data_params params = {1, run.asked};

    if (run.asked == CALLS_MAX)
        return;
    while (times-- > 0 && run.bulk + data->size < BULK_MAX)
        buf_append(data, text.data, text.size);
    run.bulk += data->size;
    run.asked++;
    params.data = (struct hutch_bytes){input_of(data).data, data->size};
    assert_ok(rpc_request(&run.host.link.peer, &echo, &params, on_reply, NULL, NULL, &failure));
}

static void listen_to(struct end *end)
{
    for (bool more = true; more;) {
        ev_invoke_pending(loop);
        if (ev_is_active(&end->link.writable))
            ev_invoke(loop, &end->link.writable, EV_WRITE);
        more = end->far >= 0 && buf_read(&end->said, end->far, 16 * KiB) > 0;
    }
}

static void tell(struct end *end, struct input bytes, struct cuts *cuts)
{
    while (bytes.size > 0 && end->link.fd >= 0) {
        size_t size = cuts_next(cuts);
        struct input piece =
            input_take(&bytes, MIN(bytes.size > 2 * KiB ? MAX(size, KiB) : size, 32 * KiB));

        require(send(end->far, piece.data, piece.size, MSG_NOSIGNAL) == (ssize_t)piece.size);
        ev_invoke(loop, &end->link.readable, EV_READ);
        require(end->link.wire_in.size <= 32 * KiB);
    }
    listen_to(end);
}

static void retry(void)
{
    if (ev_is_active(&run.host.link.retry))
        ev_invoke(loop, &run.host.link.retry, EV_TIMER);
    listen_to(&run.host);
}

static void drop(struct end *end)
{
    listen_to(end);
    fd_close(&end->far);
    if (end->link.fd >= 0)
        ev_invoke(loop, &end->link.readable, EV_READ);
    if (end == &run.guest)
        link_attach(&end->link, dial(&end->link));
    retry();
}

static void begin(bool honest)
{
    static const struct link_hooks hooks = {.dial = dial, .on_fault = on_fault};
    static const struct rpc_route route = {.method = &echo, .serve = serve};
    static const struct rpc_service service = {&route, 1};

    loop = loop ?: ev_loop_new(EVBACKEND_POLL);
    run = (typeof(run)){.host.far = -1, .guest.far = -1, .honest = honest};
    link_init(&run.host.link, loop, &hooks, NULL);
    link_init(&run.guest.link, loop, &hooks, &service);
    link_attach(&run.guest.link, dial(&run.guest.link));
    link_connect(&run.host.link);
    listen_to(&run.host);
}

static void finish(void)
{
    for (struct end *end = &run.host; end; end = end == &run.host ? &run.guest : NULL) {
        link_fini(&end->link, &(struct error){HUTCH_ERR_UNAVAILABLE});
        fd_close(&end->far);
        buf_fini(&end->said);
    }
    for (size_t i = 0; i < run.asked; i++)
        buf_fini(&run.calls[i]);
}

/* A number near the truth: as it is, or off by a signed byte. */
static uint64_t near(uint64_t truth, struct input *part)
{
    return truth + (uint64_t)(int8_t)input_byte(part);
}

static void forge_greeting(const struct link *link, struct input part, struct buf *out)
{
    struct greeting greeting = {.nonce = near(link->nonce, &part)};

    greeting.epoch = near(link->epoch, &part);
    greeting.received = near(link->acknowledged, &part);
    greeting.version = near(LINK_VERSION, &part);
    memcpy(greeting.magic, link->peer.service ? PACKET_HELLO : PACKET_WELCOME, PACKET_MAGIC_SIZE);
    greeting_write(out, &greeting);
}

/* Returns a number that stands for how it went. */
static uint64_t deceive(struct end *end, struct input input, struct cuts cuts, bool *accepted)
{
    const struct link *link = &end->link;
    uint64_t outcome;

    begin(false);
    while (input.size > 0 && !end->has_faulted) {
        struct input part = input_part(&input);
        auto_buf struct buf bytes = {0};
        uint8_t letter = input_byte(&part);

        if (letter == 'g') {
            forge_greeting(link, part, &bytes);
        } else if (letter == 'p') {
            uint64_t received = near(link->sent, &part);

            packet_write(&bytes, &(struct packet){received, part.data, part.size});
        } else if (letter == 'q') {
            ask(part, 1);
        } else if (letter == 'd') {
            drop(end);
        } else {
            buf_append(&bytes, part.data, part.size);
        }
        tell(end, input_of(&bytes), &cuts);
        require(link->acknowledged <= link->sent);
        require(link->sent - link->acknowledged <= link->peer.out.size);
    }
    *accepted = !end->has_faulted && run.answered + run.served > 0;
    outcome = end->has_faulted ? UINT64_MAX : link->received << 8 | run.answered;
    finish();
    return outcome;
}

static void carry(struct end *from, struct end *to, size_t size, struct cuts *cuts)
{
    listen_to(from);
    size = MIN(size, from->said.size);
    tell(to, (struct input){from->said.data, size}, cuts);
    buf_consume(&from->said, size);
}

/* A serial port loses what is unsent, delivers the rest late, and tells the guest nothing. */
static void tear(struct input part, bool is_serial)
{
    size_t to_guest = input_byte(&part), to_host = input_byte(&part);

    listen_to(&run.host);
    listen_to(&run.guest);
    run.host.said.size = is_serial ? MIN(run.host.said.size, to_guest) : 0;
    run.guest.said.size = is_serial ? MIN(run.guest.said.size, to_host) : 0;
    drop(&run.host);
    if (!is_serial)
        drop(&run.guest);
}

static bool disturb(struct input input, struct cuts cuts)
{
    bool accepted;

    begin(true);
    while (input.size > 0) {
        struct input part = input_part(&input);
        uint8_t letter = input_byte(&part);

        if (letter == 'q' || letter == 'Q')
            ask(part, letter == 'q' ? 1 : 4000);
        else if (letter == '>')
            carry(&run.host, &run.guest, input_byte(&part) ?: SIZE_MAX, &cuts);
        else if (letter == '<')
            carry(&run.guest, &run.host, input_byte(&part) ?: SIZE_MAX, &cuts);
        else if (letter == 'd' || letter == 's')
            tear(part, letter == 's');
        else
            retry();
    }
    for (int round = 0; run.answered < run.asked; round++) {
        require(round < ROUNDS_MAX);
        retry();
        carry(&run.host, &run.guest, SIZE_MAX, &cuts);
        carry(&run.guest, &run.host, SIZE_MAX, &cuts);
    }
    require(run.served == run.asked);
    accepted = run.asked > 0;
    finish();
    return accepted;
}

bool fuzz_link(struct input input)
{
    uint8_t mode = input_byte(&input);
    struct cuts cuts = input_cuts(&input);
    bool accepted;
    uint64_t outcome;

    if (mode == 'w')
        return disturb(input, cuts);
    outcome = deceive(mode == 'g' ? &run.guest : &run.host, input, cuts, &accepted);
    if (mode != 'g')
        require(deceive(&run.host, input, (struct cuts){0}, &accepted) == outcome);
    return accepted;
}
