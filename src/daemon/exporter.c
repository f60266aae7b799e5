#include "daemon/exporter.h"

#include "base/mem.h"
#include "base/text.h"
#include "daemon/operations.h"

#include <llhttp.h>
#include <netinet/in.h>
#include <sys/socket.h>

#define VISITORS_MAX 16
#define REQUEST_MAX (8 * KiB)
#define VISIT_MS 10000
#define RESPITE_S 0.1
#define WRITE_MAX (64 * KiB) /* in one turn; on loopback, the sender also does the receiving */

struct visitor {
    struct exporter *exporter;
    struct list node;
    int fd;
    ev_io readable, writable;
    ev_timer deadline;

    llhttp_t parser;
    size_t received;
    char path[sizeof "/metrics?"]; /* as much as can matter */
    struct scrape scrape;
    struct buf out;
};

static void dismiss(struct visitor *visitor)
{
    struct exporter *exporter = visitor->exporter;

    scraper_withdraw(&exporter->operations->scraper, &visitor->scrape);
    ev_io_stop(exporter->loop, &visitor->readable);
    ev_io_stop(exporter->loop, &visitor->writable);
    ev_timer_stop(exporter->loop, &visitor->deadline);
    close(visitor->fd);
    list_remove(&visitor->node);
    exporter->count--;
    buf_fini(&visitor->out);
    free(visitor);
}

static void on_writable(struct ev_loop *loop, ev_io *watcher, int events)
{
    struct visitor *visitor = container_of(watcher, struct visitor, writable);
    struct buf *out = &visitor->out;
    ssize_t sent = send(visitor->fd, out->data, MIN(out->size, WRITE_MAX), MSG_NOSIGNAL);

    if (sent > 0)
        buf_consume(out, (size_t)sent);
    if (out->size == 0 || (sent < 0 && errno != EAGAIN && errno != EINTR))
        dismiss(visitor);
}

static void respond(struct visitor *visitor, const char *status, const char *body)
{
    size_t size = strlen(body);

    buf_printf(&visitor->out,
               "HTTP/1.1 %s\r\nContent-Type: text/plain; version=0.0.4; charset=utf-8\r\n"
               "Content-Length: %zu\r\nAllow: GET, HEAD\r\nConnection: close\r\n\r\n",
               status, size);
    if (visitor->parser.method != HTTP_HEAD)
        buf_append(&visitor->out, body, size);
    ev_io_start(visitor->exporter->loop, &visitor->writable);
}

static void on_scraped(struct scrape *scrape, struct buf *text)
{
    respond(container_of(scrape, struct visitor, scrape), "200 OK", buf_text(text));
}

static void respond_with_health(struct visitor *visitor)
{
    struct health health = health_assess(visitor->exporter->operations->server->host);
    auto_buf struct buf text = {0};

    health_describe(&health, &text);
    buf_printf(&text, "\n");
    respond(visitor, health.status == HUTCH_HEALTH_SERVING ? "200 OK" : "503 Service Unavailable",
            buf_text(&text));
}

static void route(struct visitor *visitor)
{
    visitor->path[strcspn(visitor->path, "?")] = '\0';
    if (visitor->parser.method != HTTP_GET && visitor->parser.method != HTTP_HEAD)
        respond(visitor, "405 Method Not Allowed", "use GET\n");
    else if (text_equal(visitor->path, "/metrics"))
        scraper_submit(&visitor->exporter->operations->scraper, &visitor->scrape);
    else if (text_equal(visitor->path, "/health"))
        respond_with_health(visitor);
    else
        respond(visitor, "404 Not Found", "there are /metrics and /health\n");
}

static int on_url(llhttp_t *parser, const char *data, size_t size)
{
    struct visitor *visitor = container_of(parser, struct visitor, parser);

    strncat(visitor->path, data, MIN(size, sizeof visitor->path - 1 - strlen(visitor->path)));
    return HPE_OK;
}

static int on_complete(llhttp_t *parser)
{
    return HPE_PAUSED;
}

static void on_readable(struct ev_loop *loop, ev_io *watcher, int events)
{
    struct visitor *visitor = container_of(watcher, struct visitor, readable);
    char block[REQUEST_MAX];
    ssize_t size = read(visitor->fd, block, sizeof block - visitor->received);
    llhttp_errno_t outcome;

    if (size <= 0) {
        if (size == 0 || (errno != EAGAIN && errno != EINTR))
            dismiss(visitor);
        return;
    }
    visitor->received += (size_t)size;
    outcome = llhttp_execute(&visitor->parser, block, (size_t)size);
    if (outcome == HPE_OK && visitor->received < REQUEST_MAX)
        return;
    ev_io_stop(loop, watcher);
    if (outcome == HPE_PAUSED)
        route(visitor);
    else
        respond(visitor, "400 Bad Request", "expected an HTTP request of at most 8 KiB\n");
}

static void on_deadline(struct ev_loop *loop, ev_timer *watcher, int events)
{
    dismiss(container_of(watcher, struct visitor, deadline));
}

/* The oldest that has yet to ask, or else the oldest: so none that hang can keep a scraper out. */
static struct visitor *least_deserving(struct exporter *exporter)
{
    list_each (visitor, &exporter->visitors, struct visitor, node) {
        if (ev_is_active(&visitor->readable))
            return visitor;
    }
    return container_of(exporter->visitors.next, struct visitor, node);
}

static void welcome(struct exporter *exporter, int fd)
{
    static const llhttp_settings_t hooks = {.on_url = on_url, .on_message_complete = on_complete};
    const struct engine *engine = &exporter->operations->server->host->engine;
    struct visitor *visitor = mem_new(struct visitor);

    *visitor = (struct visitor){exporter, .fd = fd, .scrape = {on_scraped}};
    list_append(&exporter->visitors, &visitor->node);
    exporter->count++;
    llhttp_init(&visitor->parser, HTTP_REQUEST, &hooks);
    ev_io_init(&visitor->readable, on_readable, fd, EV_READ);
    ev_io_init(&visitor->writable, on_writable, fd, EV_WRITE);
    ev_timer_init(&visitor->deadline, on_deadline, engine_seconds(engine, VISIT_MS), 0);
    ev_io_start(exporter->loop, &visitor->readable);
    ev_timer_start(exporter->loop, &visitor->deadline);
}

static void on_acceptable(struct ev_loop *loop, ev_io *watcher, int events)
{
    struct exporter *exporter = container_of(watcher, struct exporter, acceptable);
    int fd = accept4(exporter->fd, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC);

    if (fd >= 0) {
        if (exporter->count == VISITORS_MAX)
            dismiss(least_deserving(exporter));
        welcome(exporter, fd);
    } else if (errno != EAGAIN) {
        /* Out of descriptors, the socket stays readable, and the loop would spin. */
        ev_io_stop(loop, watcher);
        ev_timer_set(&exporter->respite, RESPITE_S, 0);
        ev_timer_start(loop, &exporter->respite);
    }
}

static void on_rested(struct ev_loop *loop, ev_timer *watcher, int events)
{
    exporter_start(container_of(watcher, struct exporter, respite));
}

static int listen_on(struct exporter *exporter, const struct endpoint *endpoint, struct error *err)
{
    const uint8_t *bytes = endpoint->address.bytes;
    struct sockaddr_in v4 = {AF_INET, htons((uint16_t)endpoint->port)};
    struct sockaddr_in6 v6 = {AF_INET6, v4.sin_port};
    bool is_v4 = address_is_ipv4(&endpoint->address);

    memcpy(&v4.sin_addr, bytes + sizeof v6.sin6_addr - sizeof v4.sin_addr, sizeof v4.sin_addr);
    memcpy(&v6.sin6_addr, bytes, sizeof v6.sin6_addr);
    exporter->fd =
        socket(is_v4 ? AF_INET : AF_INET6, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (exporter->fd < 0 ||
        setsockopt(exporter->fd, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int)) < 0 ||
        bind(exporter->fd, is_v4 ? (struct sockaddr *)&v4 : (struct sockaddr *)&v6,
             is_v4 ? sizeof v4 : sizeof v6) < 0 ||
        listen(exporter->fd, SOMAXCONN) < 0)
        return error_sys(err, "metrics.listen: cannot listen on port %u of %s", endpoint->port,
                         address_text(&endpoint->address));
    ev_io_set(&exporter->acceptable, exporter->fd, EV_READ);
    return 0;
}

int exporter_init(struct exporter *exporter, struct operations *operations,
                  const struct endpoint *endpoint, struct error *err)
{
    *exporter = (struct exporter){operations, operations->server->loop, .fd = -1};
    list_init(&exporter->visitors);
    ev_init(&exporter->acceptable, on_acceptable);
    ev_init(&exporter->respite, on_rested);
    return endpoint->port ? listen_on(exporter, endpoint, err) : 0;
}

void exporter_start(struct exporter *exporter)
{
    if (exporter->fd >= 0)
        ev_io_start(exporter->loop, &exporter->acceptable);
}

void exporter_fini(struct exporter *exporter)
{
    ev_io_stop(exporter->loop, &exporter->acceptable);
    ev_timer_stop(exporter->loop, &exporter->respite);
    fd_close(&exporter->fd);
    list_each (visitor, &exporter->visitors, struct visitor, node)
        dismiss(visitor);
}
