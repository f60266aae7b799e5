/*
 * The inspecting proxy, between a hostile guest and hostile servers. Whatever they say, a server
 * gets only well-formed requests that the rules allow, the secret goes only to its own host and
 * never to the guest, little is held, and the size of the reads changes no verdict.
 *
 *     'm' ...                    see http_mask.c
 *     'p' FLAGS READ_MAX PARTS
 *
 * A part is who acts ('g' for the guest, or a digit for a server, counted back from the newest),
 * a letter that act() explains, and its arguments.
 */
#include "http_watch.h"

#include "base/fs.h"
#include "gate/keyring.h"

#include <ctype.h>

enum { TLS = 1, GUEST_H2 = 2, SERVER_H2 = 4, SECRETS = 8, ALWAYS_SENT = 16, BY_ADDRESS = 32 };

#define ALLOW "a.test|b.test"
#define DENY "https://a.test/admin|DELETE https://*.test/"
#define SERVERS_MAX 16
#define SENT_MAX MiB
#define CUT_MAX (8 * KiB)    /* more than this in small reads would only be slow */
#define HELD_MAX (448 * KiB) /* between two HTTP/1 sides: a body's queue and two buffers, twice */

static struct {
    uint8_t flags;
    size_t sent, repeats;
    struct buf from_guest, from_servers;
    bool unmasked;  /* the gate has had reason to let the secret's text through */
    bool is_simple; /* the guest has spoken, then one server, and nothing else has happened */
} run;

static void set_secret(bool present)
{
    static const char *const rules[] = {"a.test"}, *const headers[] = {"Authorization"},
                             *const query[] = {"key"};
    struct hutch_binding binding = {{rules, 1}, .in_headers = {headers, 1}, .in_query = {query, 1}};
    struct inner_gate_secret secret = {"token", "hutch_0123", &binding, {SECRET, strlen(SECRET)}};

    binding.header = run.flags & ALWAYS_SENT ? "X-Key: {}" : NULL;
    assert_ok(keyring_set(&(const struct inner_gate_secret *){&secret}, present, &failure));
    run.unmasked |= !present;
}

static void put_string(struct buf *out, struct input text)
{
    size_t size = text.size;

    buf_append(out, &(uint8_t){(uint8_t)MIN(size, 127)}, 1);
    for (size -= 127; text.size >= 127; size >>= 7) {
        buf_append(out, &(uint8_t){(uint8_t)(size % 128 | (size >= 128) << 7)}, 1);
        if (size < 128)
            break;
    }
    buf_append(out, text.data, text.size);
}

/* TYPE FLAGS STREAM PAYLOAD. With `as_lines`, "name: value" lines are put into HPACK. */
static void put_frame(struct buf *out, struct input part, bool as_lines, size_t round)
{
    uint8_t head[9] = {[3] = input_byte(&part)};
    auto_buf struct buf payload = {0};
    size_t stream;

    head[4] = input_byte(&part);
    stream = input_byte(&part) + (head[3] == NGHTTP2_HEADERS ? 2 * round : 0);
    while (as_lines && part.size > 0) {
        struct input line = input_line(&part);

        buf_append(&payload, "", 1);
        put_string(&payload, input_until(&line, ": "));
        put_string(&payload, line);
    }
    buf_append(&payload, part.data, part.size);
    head[1] = (uint8_t)(payload.size >> 8);
    head[2] = (uint8_t)payload.size;
    head[7] = (uint8_t)(stream >> 8);
    head[8] = (uint8_t)stream;
    buf_append(out, head, sizeof head);
    buf_append(out, payload.data, payload.size);
}

static void say(struct conn *conn, uint8_t letter, struct input part)
{
    for (size_t round = 0; round <= run.repeats && run.sent < SENT_MAX && !conn->eof; round++) {
        size_t before = conn->to_gate.size;

        if (letter == 'f' || letter == 'h')
            put_frame(&conn->to_gate, part, letter == 'h', round);
        else
            buf_append(&conn->to_gate, part.data, part.size);
        run.sent += conn->to_gate.size - before;
    }
    buf_append(conn == rig.guest ? &run.from_guest : &run.from_servers, part.data, part.size);
    run.repeats = 0;
    if (run.sent > CUT_MAX)
        rig.read_max = 0;
}

static void act(struct conn *conn, uint8_t letter, struct input part)
{
    switch (letter) {
    case 'n': /* says the next thing many times; a HEADERS frame on as many streams */
        run.repeats = (size_t)input_byte(&part) * 4;
        break;
    case 'c':
        conn->eof = true;
        break;
    case 'r':
        conn->broken = true;
        break;
    case 'b': /* reads just so much more; 0 is without end */
        conn->room = part.size > 0 && *part.data ? conn->from_gate.size + *part.data - 1 : SIZE_MAX;
        break;
    case 'x':
        rig_expire();
        break;
    case 'd': /* dials fail from now on, or work again */
        rig.fails = (enum hutch_code[]){0, HUTCH_ERR_PERMISSION_DENIED, HUTCH_ERR_BUSY,
                                        HUTCH_ERR_TIMEOUT}[input_byte(&part) % 4];
        break;
    case 'k': /* the secret comes or goes */
        set_secret(input_byte(&part) % 2);
        rig_review(rig.allow, DENY);
        break;
    case 'v': /* the rules shrink */
        rig_review(rig.allow = input_byte(&part) % 2 ? "a.test" : "b.test", DENY);
        break;
    default: /* 'f' for a frame, 'h' for one of fields, or else bytes */
        say(conn, letter, part);
        return;
    }
    run.is_simple = false;
}

static bool has_line(const struct buf *head, const char *start)
{
    for (struct input rest = input_of(head); rest.size > 0;) {
        struct input line = input_until(&rest, "\n");

        if (line.size >= strlen(start) &&
            strncasecmp((const char *)line.data, start, strlen(start)) == 0)
            return true;
    }
    return false;
}

static void check_request(const struct conn *server, const struct watched *request)
{
    const struct buf *head = &request->head;
    bool is_bound = text_equal(server->name, "a.test");

    require(has_line(head, ":method: ") && !input_has(input_of(head), ":method: CONNECT\n:"));
    require(!has_line(head, "X-Forwarded") && !has_line(head, "Proxy-Authorization:"));
    require(!has_line(head, "X-HTTP-Method-Override:"));
    require(!has_line(head, "Content-Length:") || !has_line(head, "Transfer-Encoding:"));
    require((is_bound && rig.tls) || !input_has(input_of(head), SECRET) ||
            input_has(input_of(&run.from_guest), SECRET));
    if (!server->name)
        return;
    require(has_line(head, fs_path("%s: %s", server->h2 ? ":authority" : "Host", server->name)));
    require(!input_has((struct input){head->data, MIN(head->size, 16)}, ":method: DELETE\n"));
    require(!is_bound || !has_line(head, ":path: /admin/"));
}

/* Notes in `story` the first request, if it has arrived whole. */
static bool check_server(const struct conn *server, struct buf *story)
{
    auto_with(watch_fini) struct watch watch = {.is_server = true, server->h2};

    watch_read(&watch, &server->from_gate);
    assert_ok(watch.garbled ? -1 : 0);
    run.unmasked |= !text_equal(server->name, "a.test");
    for (size_t i = 0; i < watch.count; i++) {
        if (watch.messages[i].has_head)
            check_request(server, &watch.messages[i]);
    }
    if (watch.messages[0].ended && story) {
        buf_append(story, watch.messages[0].head.data, watch.messages[0].head.size);
        buf_append(story, watch.messages[0].body.data, watch.messages[0].body.size);
    }
    return watch.messages[0].has_head;
}

static bool servers_said(const char *word)
{
    auto_buf struct buf lower = {0};

    for (size_t i = 0; i < run.from_servers.size; i++)
        buf_append(&lower, &(char){(char)tolower(run.from_servers.data[i])}, 1);
    return input_has(input_of(&lower), word);
}

/*
 * A frame's head is not masked, and a server could spell the start of the secret with one. It can
 * not if the request carried the secret and ten letters come first.
 */
static const char *forbidden_text(void)
{
    if (run.unmasked || input_has(input_of(&run.from_guest), SECRET))
        return NULL;
    if (!servers_said("websocket") && !servers_said("application/"))
        return SECRET;
    return rig.tls && run.flags & ALWAYS_SENT ? "yourkeywas" SECRET : NULL;
}

static void check_guest(struct buf *story)
{
    const struct buf *written = &rig.guest->from_gate;
    const char *forbidden = forbidden_text();
    auto_with(watch_fini) struct watch watch = {.h2 = written->size > 0 && written->data[0] == 0};
    const struct watched *first = &watch.messages[0];

    watch_read(&watch, written);
    require(!forbidden || !input_has(input_of(written), forbidden));
    for (size_t i = 0; forbidden && i <= watch.count; i++) {
        require(!input_has(input_of(&watch.messages[i].head), forbidden));
        require(!input_has(input_of(&watch.messages[i].body), forbidden));
    }
    /* A fault in a body is a 502 if it comes with the head, and else cuts the response off. */
    if (has_line(&first->head, ":status: 101") && rig.ended)
        return;
    if (first->ended && !has_line(&first->head, ":status: 5") &&
        !has_line(&first->head, ":status: 4") && !watch.h2) {
        buf_append(story, first->head.data, first->head.size);
        buf_append(story, first->body.data, first->body.size);
    }
}

static void play(struct input input)
{
    for (bool first = true; input.size > 0 && !rig.ended; first = false) {
        struct input part = input_part(&input);
        uint8_t who = input_byte(&part), letter = input_byte(&part);
        size_t count = rig.server_count;
        bool is_guest = who == 'g' || count == 0;

        run.is_simple &= is_guest == first;
        act(is_guest ? rig.guest : rig.servers[count - 1 - (who - '0' + 256U) % count], letter,
            part);
        if (rig.server_count > SERVERS_MAX)
            rig.fails = HUTCH_ERR_BUSY;
        rig_settle();
        run.is_simple &= rig.server_count <= 1 && run.sent <= CUT_MAX;
        require(rig.ended || rig.guest_h2 || rig.server_h2 || rig_held() <= HELD_MAX);
    }
}

static bool converse(struct input input, uint8_t flags, size_t read_max, struct buf *story)
{
    bool reached = false;

    run = (typeof(run)){flags, .is_simple = !(flags & (GUEST_H2 | SERVER_H2))};
    rig = (struct rig){
        .allow = flags & BY_ADDRESS ? ALLOW "|192.0.2.1" : ALLOW,
        .deny = DENY,
        .tls = flags & TLS,
        .guest_h2 = flags & GUEST_H2,
        .server_h2 = flags & (flags & TLS ? SERVER_H2 : GUEST_H2),
        .read_max = read_max,
    };
    /* In the clear, the guest's first bytes choose the version, and the servers' goes with it. */
    if (!rig.tls && !rig.guest_h2 && input_has(input, "PRI "))
        return false;
    set_secret(flags & SECRETS);
    rig_open();
    if (rig.guest_h2)
        rig_send(rig.guest, NGHTTP2_CLIENT_MAGIC);
    play(input);
    for (size_t i = 0; i < rig.server_count; i++)
        reached |= check_server(rig.servers[i], i == 0 ? story : NULL);
    check_guest(story);

    set_secret(false); /* first, since the keyring may have a timer on the rig's loop */
    rig_teardown(NULL);
    buf_fini(&run.from_guest);
    buf_fini(&run.from_servers);
    return reached;
}

bool fuzz_http(struct input input)
{
    auto_buf struct buf whole = {0}, cut = {0};
    uint8_t flags, read_max;
    bool accepted;

    if (input_byte(&input) == 'm')
        return http_mask(input);
    flags = input_byte(&input);
    read_max = input_byte(&input);
    accepted = converse(input, flags, read_max, &cut);
    if (run.is_simple && read_max > 0) {
        converse(input, flags, 0, &whole);
        if (run.is_simple)
            require_same(&whole, &cut);
    }
    return accepted;
}
