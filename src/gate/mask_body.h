/*
 * Masks the body of a reply. Where that is a series of messages, it masks each by itself and leaves
 * the framing alone. Otherwise a message whose last byte looked like the start of a secret would
 * wait for the next, which the server may only send once it has had an answer.
 */
#pragma once

#include "gate/mask.h"

#define MASK_FRAME_HEAD_MAX 10

enum mask_framing {
    MASK_UNFRAMED,
    MASK_GRPC,      /* a flag byte and a length before each message */
    MASK_WEBSOCKET, /* as a server sends it */
};

/* Set the first two, and zero the rest. */
struct mask_body {
    enum mask_framing framing;
    bool may_compress; /* or else a compressed message is a fault */

    struct mask message, control;

    uint8_t head[MASK_FRAME_HEAD_MAX];
    size_t head_size;
    uint64_t frame_left;
    bool is_control, is_final;
    const char *fault;

    /* While part of a message is held back, what came after it waits here, in two queues. */
    struct buf masked, between;
    struct buf turns; /* how the two take turns */
};

/* Each appends what may go to the guest, and returns NULL or a literal that says why no more can.
 */
const char *mask_body_feed(struct mask_body *body, const struct needles *needles, const void *data,
                           size_t size, struct buf *out);
const char *mask_body_end(struct mask_body *body, const struct needles *needles, struct buf *out);

void mask_body_fini(struct mask_body *body);
