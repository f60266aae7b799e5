#include "gate/mask_body.h"

#include <string.h>

/* Of frame heads and control frames, behind a fragment that ends in a possible secret. */
#define WAITING_MAX (64 * KiB)

#define GRPC_HEAD_SIZE 5
#define GRPC_COMPRESSED 0x01
#define GRPC_FLAGS 0x83 /* the others mark the last message in Connect and in gRPC-Web */

#define WEBSOCKET_FINAL 0x80
#define WEBSOCKET_EXTENDED 0x70
#define WEBSOCKET_CONTROL 0x08
#define WEBSOCKET_MASKED 0x80
#define WEBSOCKET_LENGTH_16 126
#define WEBSOCKET_LENGTH_64 127

/* So many bytes of the output come from one of the two queues. */
struct turn {
    struct buf *queue;
    size_t size;
};

static void add_turn(struct mask_body *body, struct buf *queue, size_t size)
{
    if (size > 0)
        buf_append(&body->turns, &(struct turn){queue, size}, sizeof(struct turn));
}

static void release(struct mask_body *body, struct buf *out)
{
    while (body->turns.size > 0) {
        struct turn *turn = (struct turn *)body->turns.data;
        size_t size = MIN(turn->size, turn->queue->size);

        buf_append(out, turn->queue->data, size);
        buf_consume(turn->queue, size);
        turn->size -= size;
        if (turn->size > 0)
            return;
        buf_consume(&body->turns, sizeof *turn);
    }
}

static uint64_t big_endian(const uint8_t *bytes, size_t size)
{
    uint64_t number = 0;

    for (size_t i = 0; i < size; i++)
        number = number << 8 | bytes[i];
    return number;
}

/* As far as the bytes so far tell. */
static size_t whole_head_size(const struct mask_body *body)
{
    if (body->framing == MASK_GRPC)
        return GRPC_HEAD_SIZE;
    if (body->head_size < 2 || body->head[1] < WEBSOCKET_LENGTH_16 ||
        body->head[1] & WEBSOCKET_MASKED)
        return 2;
    return body->head[1] == WEBSOCKET_LENGTH_64 ? 10 : 4;
}

static const char *begin_frame(struct mask_body *body)
{
    const uint8_t *head = body->head;

    if (body->framing == MASK_GRPC) {
        if (head[0] & ~GRPC_FLAGS)
            return "it is not the series of messages that it claims to be";
        if (head[0] & GRPC_COMPRESSED && !body->may_compress)
            return "a message is compressed";
        body->is_final = true;
        body->frame_left = big_endian(head + 1, 4);
    } else {
        if ((head[0] & WEBSOCKET_EXTENDED && !body->may_compress) || head[1] & WEBSOCKET_MASKED)
            return "a WebSocket frame is encoded";
        body->is_final = head[0] & WEBSOCKET_FINAL;
        body->is_control = head[0] & WEBSOCKET_CONTROL;
        body->frame_left =
            body->head_size > 2 ? big_endian(head + 2, body->head_size - 2) : head[1];
        if (body->is_control && !body->is_final)
            return "a WebSocket control frame is in pieces";
    }
    buf_append(&body->between, head, body->head_size);
    add_turn(body, &body->between, body->head_size);
    body->head_size = 0;
    return NULL;
}

/* Control frames may come between the fragments of a message, so they have a mask of their own. */
static size_t take_payload(struct mask_body *body, const struct needles *needles,
                           const uint8_t *data, size_t size)
{
    struct mask *mask = body->is_control ? &body->control : &body->message;
    struct buf *queue = body->is_control ? &body->between : &body->masked;

    size = MIN(size, body->frame_left);
    body->frame_left -= size;
    add_turn(body, queue, size);
    mask_feed(mask, needles, data, size, queue);
    if (body->frame_left == 0 && body->is_final)
        mask_flush(mask, needles, queue);
    return size;
}

static const char *feed_frames(struct mask_body *body, const struct needles *needles,
                               const uint8_t *data, size_t size, struct buf *out)
{
    for (size_t at = 0; at < size;) {
        if (body->frame_left == 0) {
            const char *fault;

            body->head[body->head_size++] = data[at++];
            if (body->head_size < whole_head_size(body))
                continue;
            fault = begin_frame(body);
            if (fault)
                return fault;
        }
        at += take_payload(body, needles, data + at, size - at);
        release(body, out);
        if (body->between.size > WAITING_MAX)
            return "too many frames came in the middle of a message";
    }
    return NULL;
}

const char *mask_body_feed(struct mask_body *body, const struct needles *needles, const void *data,
                           size_t size, struct buf *out)
{
    if (body->framing == MASK_UNFRAMED)
        mask_feed(&body->message, needles, data, size, out);
    else if (!body->fault)
        body->fault = feed_frames(body, needles, data, size, out);
    return body->fault;
}

const char *mask_body_end(struct mask_body *body, const struct needles *needles, struct buf *out)
{
    if (body->head_size > 0 || body->turns.size > 0)
        return body->fault ?: "it ends in the middle of a message";
    mask_flush(&body->message, needles, out);
    return NULL;
}

void mask_body_fini(struct mask_body *body)
{
    mask_fini(&body->message);
    mask_fini(&body->control);
    buf_fini(&body->masked);
    buf_fini(&body->between);
    buf_fini(&body->turns);
}
