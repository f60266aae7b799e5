#include "vmm/qmp.h"

#include "base/mem.h"

#include <jansson.h>
#include <string.h>

#define LINE_MAX_SIZE (4 * KiB)

static void hang_up(struct qmp *qmp)
{
    ev_io_stop(qmp->loop, &qmp->readable);
    fd_close(&qmp->fd);
}

static void on_answer(struct qmp *qmp, const json_t *refusal)
{
    auto_free struct error *err = NULL;

    if (refusal && !qmp->refusal) {
        qmp->refusal = mem_new(struct error);
        (void)error_set(qmp->refusal, HUTCH_ERR_SANDBOX_FAILED, "QEMU refused: %s",
                        json_string_value(json_object_get(refusal, "desc")) ?: "no reason");
    }
    if (--qmp->unanswered > 0)
        return;
    err = take_ptr(qmp->refusal);
    qmp->on_idle(qmp, err);
}

static bool on_line(struct qmp *qmp, const char *line, size_t size)
{
    json_auto_t *message = json_loadb(line, size, 0, NULL);
    const char *event = json_string_value(json_object_get(message, "event"));
    const json_t *refusal = json_object_get(message, "error");

    if (event)
        qmp->on_event(qmp, event);
    else if (qmp->unanswered > 0 && (refusal || json_object_get(message, "return")))
        on_answer(qmp, refusal);
    else
        return json_object_get(message, "QMP") != NULL;
    return true;
}

static void on_readable(struct ev_loop *loop, ev_io *watcher, int events)
{
    struct qmp *qmp = container_of(watcher, struct qmp, readable);
    ssize_t got = buf_read(&qmp->in, qmp->fd, KiB);
    bool sane = true;
    uint8_t *end;
    struct error err;

    if (got == 0 || (got < 0 && errno != EAGAIN && errno != EINTR))
        hang_up(qmp);
    while (sane && (end = memchr(qmp->in.data, '\n', qmp->in.size))) {
        size_t size = (size_t)(end - qmp->in.data) + 1;

        sane = on_line(qmp, (const char *)qmp->in.data, size);
        buf_consume(&qmp->in, size);
    }
    if (sane && qmp->in.size <= LINE_MAX_SIZE)
        return;
    hang_up(qmp);
    (void)error_set(&err, HUTCH_ERR_SANDBOX_FAILED, "QEMU's monitor broke its protocol");
    qmp->on_fault(qmp, &err);
}

void qmp_send(struct qmp *qmp, const char *command, const char *arguments)
{
    auto_buf struct buf out = {0};

    buf_printf(&out, "{\"execute\":\"%s\",\"arguments\":%s}\n", command, arguments ?: "{}");
    qmp->unanswered++;
    /* A few short commands always fit in the socket, unless QEMU is past helping. */
    if (qmp->fd >= 0 && (buf_write(&out, qmp->fd) < 0 || out.size > 0))
        hang_up(qmp);
}

void qmp_init(struct qmp *qmp, struct ev_loop *loop, int fd)
{
    qmp->loop = loop;
    qmp->fd = fd;
    ev_io_init(&qmp->readable, on_readable, fd, EV_READ);
    if (fd >= 0)
        ev_io_start(loop, &qmp->readable);
    qmp_send(qmp, "qmp_capabilities", NULL);
}

void qmp_fini(struct qmp *qmp)
{
    hang_up(qmp);
    buf_fini(&qmp->in);
    free(qmp->refusal);
}
