/*
 * One HTTP/1 message as it arrives: a client's request, or a guest's response. The head is kept
 * whole. The body loses its framing and joins a queue, from which the owner takes it.
 */
#pragma once

#include "base/buf.h"
#include "base/error.h"

#include <llhttp.h>

#define MESSAGE_HEAD_MAX (32 * KiB)

struct message {
    enum { MESSAGE_IN_HEAD, MESSAGE_IN_BODY, MESSAGE_WHOLE } stage;
    llhttp_t parser; /* has the method, the status and the version */
    bool bodiless;   /* set this for the response to a HEAD */
    bool keep_alive;
    size_t head_size;
    struct buf head; /* the target, and then each field's name and value; each ends with a NUL */
    struct buf body;
};

struct header {
    const char *name, *value;
};

/* Gets a zeroed or used one ready for the next message. */
void message_reset(struct message *message, llhttp_type_t type);
void message_fini(struct message *message);

/* Consumes `in`, up to the end of the message. A head that is over the limit is `too_large`. */
int message_read(struct message *message, struct buf *in, struct error *err);

/* Says that nothing more will arrive, and fails unless a message may end here. */
int message_read_end(struct message *message, struct error *err);

/* The rest are for a head that has arrived. Names are compared without their case. */

const char *message_method(const struct message *message);
const char *message_target(const struct message *message);

/* Moves on to the next header, or from a zeroed one to the first. Returns false after the last. */
bool message_next(const struct message *message, struct header *header);

/* The value of the first header of that name, or NULL. */
const char *message_header(const struct message *message, const char *name);

/* Whether the Content-Type is this one, whatever its parameters. */
bool message_is(const struct message *message, const char *media_type);

/* Appends the headers that a proxy passes on: none about framing or the connection, nor `skip`. */
void message_copy_headers(const struct message *message, const char *skip, struct buf *out);
