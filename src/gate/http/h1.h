/* HTTP/1 on the wire, for both sides: one message at a time. */
#pragma once

#include "gate/http/exchange.h"

#include <llhttp.h>

#define H1_HEAD_READ (16 * KiB)

enum h1_framing { H1_SIZED, H1_CHUNKED, H1_UNTIL_CLOSE };

/* After a fault, the reader's head says what it was, and the connection is of no more use. */
enum h1_progress { H1_WAITING, H1_DONE, H1_FAULT };

struct h1_reader {
    llhttp_t parser;
    struct head head; /* and then the trailers */
    struct span name, value;

    enum h1_framing framing;
    uint64_t left; /* of a sized body */
    bool keep_alive, is_1_0;

    size_t overhead; /* bytes since the last one of a body */
    int last;        /* the last of those */

    /* While the parser runs. */
    const char *unchecked;
    struct exchange *exchange;
    struct message *message;
};

/* Gets ready for the next message. A zeroed reader needs this too. */
void h1_reader_reset(struct h1_reader *reader, llhttp_type_t type);

/* When it is done, the head has been checked, and `framing` is as the head says. */
enum h1_progress h1_read_head(struct h1_reader *reader, struct side *side);

/* Adds to `message` for as long as that has room. When it is done, the head holds the trailers. */
enum h1_progress h1_read_body(struct h1_reader *reader, struct side *side,
                              struct exchange *exchange, struct message *message);

struct h1_writer {
    enum h1_framing framing;
    uint64_t left;
    bool done;
};

/* `connection` is the value of that header, or NULL. Each returns the writer of the body. */
struct h1_writer h1_write_request(struct buf *out, const struct exchange *exchange,
                                  const char *connection);
struct h1_writer h1_write_response(struct buf *out, const struct head *head, bool bodiless,
                                   bool can_chunk, const char *connection);

/* Writes, and flushes, as much as the message has and the connection takes. */
void h1_write_body(struct h1_writer *writer, struct side *side, struct exchange *exchange,
                   struct message *message);
