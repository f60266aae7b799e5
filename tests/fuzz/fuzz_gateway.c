/*
 * The gateway, between a hostile client and a hostile guest. What it writes is well-formed HTTP,
 * it calls the daemon only for a tenant, and it lets go of everything.
 *
 *     'k' KEYS               the file of keys
 *     'h' READ_MAX PARTS     each is 'c' and bytes from the client, 'q' for a new connection, or
 *                            one of the puppet's. In the bytes, $I is an id and $T its token.
 */
#include "puppet.h"

#include "base/log.h"
#include "gateway/gateway.h"
#include "gateway/http/client.h"

#include <sys/socket.h>

#define KEY "key"
#define TURNS_MAX 1000

static struct gateway gateway;
static struct {
    int fd;
    struct buf sent, received;
    struct message response;
    bool is_opaque; /* we can no longer tell where a response ends */
    unsigned successes;
} user;

static bool read_keys(struct input input)
{
    auto_with(accounts_fini) struct accounts accounts;
    auto_free uint8_t *text = input_copy(input);

    accounts_init(&accounts);
    if (accounts_parse(&accounts, (char *)text, input.size, &failure) < 0) {
        require(accounts.by_digest.count == 0);
        return false;
    }
    list_each (account, &accounts.all, struct account, node)
        require(text_is_name(account->tenant) && accounts_by_tag(&accounts, account->tag));
    return true;
}

static void check_responses(void)
{
    user.is_opaque |= input_has(input_of(&user.sent), "HEAD");
    while (user.received.size > 0 && !user.is_opaque) {
        int status = message_read(&user.response, &user.received, &failure);

        /* Ours and the guest's together may be a little over what one may be. */
        require(status == 0 || failure.code == HUTCH_ERR_TOO_LARGE);
        user.is_opaque = status < 0;
        if (user.response.stage != MESSAGE_WHOLE)
            continue;
        user.is_opaque = user.response.parser.status_code == 101;
        user.successes += user.response.parser.status_code < 300 &&
                          !input_has(input_of(&user.response.body), "{\"error\"");
        message_reset(&user.response, HTTP_RESPONSE);
    }
}

static void settle(void)
{
    for (unsigned turns = 0, quiet = 0; quiet < 2; turns++) {
        bool heard, read;

        require(turns < TURNS_MAX);
        ev_run(EV_DEFAULT, EVRUN_NOWAIT);
        heard = puppet_listen();
        read = buf_read(&user.received, user.fd, 64 * KiB) > 0;
        quiet = heard || read ? 0 : quiet + 1;
    }
    check_responses();
}

static void hang_up(void)
{
    fd_close(&user.fd);
    buf_fini(&user.sent);
    buf_fini(&user.received);
    message_reset(&user.response, HTTP_RESPONSE);
    user.is_opaque = false;
}

static void dial(void)
{
    int ends[2];

    hang_up();
    require(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, ends) == 0);
    user.fd = ends[0];
    client_welcome(&gateway.server, ends[1]);
}

static void speak(struct input part, size_t read_max)
{
    const struct account *account = accounts_by_key(&gateway.accounts, KEY);
    auto_free char *id = mem_printf("0123456789abcdef%s", account->tag);
    size_t at = user.sent.size;
    char token[TOKEN_SIZE];

    token_make(&gateway.tokens, TOKEN_ACCESS, id, token);
    while (part.size > 0) {
        uint8_t byte = input_byte(&part);

        if (byte == '$' && part.size > 0 && (*part.data == 'I' || *part.data == 'T'))
            buf_printf(&user.sent, "%s", input_byte(&part) == 'I' ? id : token);
        else
            buf_append(&user.sent, &byte, 1);
    }
    /* Only the start comes in small pieces, which are slow. */
    for (size_t size, pieces = 0; at < user.sent.size; at += size, pieces++) {
        size = MIN(read_max && pieces < 16 ? read_max : SIZE_MAX, user.sent.size - at);
        send(user.fd, user.sent.data + at, size, MSG_NOSIGNAL);
        ev_run(EV_DEFAULT, EVRUN_NOWAIT);
    }
}

static void open_gateway(void)
{
    char digest[DIGEST_SIZE];
    auto_free char *keys = NULL;

    digest_bytes(KEY, strlen(KEY), digest);
    keys = mem_printf("acme " DIGEST_PREFIX "%s", digest);
    gateway.socket = puppet_open();
    gateway.domain = "example.com";
    gateway.tokens.count = 0;
    gateway.server = (struct server){gateway_serve, NULL, 16, 1e6, 1e6, .fd = -1};
    list_init(&gateway.server.busy);
    list_init(&gateway.server.idle);
    accounts_init(&gateway.accounts);
    assert_ok(accounts_parse(&gateway.accounts, keys, strlen(keys), &failure));
}

bool fuzz_gateway(struct input input)
{
    size_t read_max;

    if (input_byte(&input) == 'k')
        return read_keys(input);
    read_max = input_byte(&input);
    log_threshold = LOG_LEVEL_ERROR;
    puppet_needs_tenant = true;
    puppet_spy = NULL;
    user = (typeof(user)){-1};
    open_gateway();
    for (dial(); input.size > 0; settle()) {
        struct input part = input_part(&input);
        uint8_t letter = input_byte(&part);

        if (letter == 'c')
            speak(part, read_max);
        else if (letter == 'q')
            dial();
        else
            puppet_act(letter, part);
    }
    hang_up();
    message_fini(&user.response);
    gateway_close(&gateway);
    puppet_close();
    return user.successes > 0;
}
