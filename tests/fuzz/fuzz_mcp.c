/*
 * The MCP server, between a hostile model and a hostile guest. Each answer is one line of JSON and
 * is bounded, and the daemon is asked only about sandboxes that it has given to this session.
 *
 *     FLAGS PARTS     each is 'c' and bytes from the client, 'l' and a whole line, or the puppet's
 */
#include "puppet.h"

#include "mcp/server.h"

#define OUTPUT_MAX 64
#define ANSWER_MAX (64 * KiB)
#define LENT_ID "the-operators"

static struct buf given; /* all that the puppet has replied */

static void spy(const char *method, const char *sandbox)
{
    require(!text_starts(method, "policy.") && !text_starts(method, "grant."));
    require(!sandbox || text_equal(sandbox, LENT_ID) || input_has(input_of(&given), sandbox));
}

static unsigned check_answers(struct buf *out)
{
    unsigned successes = 0;

    for (struct input rest = input_of(out); rest.size > 0;) {
        struct input line = input_line(&rest);
        json_auto_t *answer = json_loadb((const char *)line.data, line.size, JSON_ALLOW_NUL, NULL);
        const json_t *result = json_object_get(answer, "result");

        require(line.size < ANSWER_MAX && !result != !json_object_get(answer, "error"));
        successes += result && !json_is_true(json_object_get(result, "isError"));
    }
    buf_fini(out);
    return successes;
}

bool fuzz_mcp(struct input input)
{
    static const struct hutch_sandbox lent = {LENT_ID};
    struct mcp_policy policy = {
        .socket = puppet_open(),
        .lent = input_byte(&input) & 1 ? &lent : NULL,
        .shell = "sh",
        .timeout_ms = 1000,
        .output_max = OUTPUT_MAX,
        .forks_max = 2,
        .snapshots_max = 2,
    };
    struct mcp_server server;
    unsigned successes = 0;

    puppet_needs_tenant = false;
    puppet_spy = spy;
    mcp_server_init(&server, &policy, NULL);
    while (input.size > 0) {
        struct input part = input_part(&input);
        uint8_t letter = input_byte(&part);

        if (letter == 'c' || letter == 'l')
            mcp_server_feed(&server, part.data, part.size);
        if (letter == 'l')
            mcp_server_feed(&server, "\n", 1);
        if (letter == 'r')
            buf_append(&given, part.data, part.size);
        puppet_act(letter, part);
        do {
            mcp_session_dispatch(&server.session);
            mcp_session_dispatch(&server.session); /* which sends what the first has started */
        } while (puppet_listen());
        successes += check_answers(&server.out);
    }
    mcp_server_fini(&server);
    puppet_close();
    buf_fini(&given);
    return successes > 0;
}
