/*
 * A guest's server, for the tests of ports: port-server ADDRESS PORT. It listens, and goes into the
 * background. The first byte of each connection says what to do with it.
 */
#include <arpa/inet.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

static char block[1 << 16];

static void echo(int fd)
{
    for (ssize_t size; (size = read(fd, block, sizeof block)) > 0;)
        send(fd, block, (size_t)size, 0);
    send(fd, "bye", 3, 0);
}

/* Leaves in /tmp/heard how much came after its own end, and how that ended. */
static void hear_out(int fd)
{
    size_t total = 0;
    ssize_t size;

    send(fd, "over", 4, 0);
    shutdown(fd, SHUT_WR);
    while ((size = read(fd, block, sizeof block)) > 0)
        total += (size_t)size;
    if (freopen("/tmp/heard", "w", stdout))
        printf("%zu %s", total, size < 0 ? "reset" : "end");
}

static void serve(int fd)
{
    char command = 0;

    recv(fd, &command, 1, 0);
    switch (command) {
    case 'e':
        echo(fd);
        break;
    case 'h':
        hear_out(fd);
        break;
    case 'f':
        while (send(fd, block, sizeof block, 0) > 0)
            continue;
        break;
    default:
        setsockopt(fd, SOL_SOCKET, SO_LINGER, &(struct linger){1, 0}, sizeof(struct linger));
    }
}

int main(int argc, char **argv)
{
    in_port_t port = htons(argc == 3 ? (in_port_t)strtol(argv[2], NULL, 10) : 0);
    struct sockaddr_in v4 = {AF_INET, port};
    struct sockaddr_in6 v6 = {AF_INET6, port};
    int is_v6 = port && inet_pton(AF_INET6, argv[1], &v6.sin6_addr) == 1;
    int listener = socket(is_v6 ? AF_INET6 : AF_INET, SOCK_STREAM, 0);

    if (!port || (!is_v6 && inet_pton(AF_INET, argv[1], &v4.sin_addr) != 1) ||
        bind(listener, is_v6 ? (void *)&v6 : (void *)&v4, is_v6 ? sizeof v6 : sizeof v4) < 0 ||
        listen(listener, SOMAXCONN) < 0 || daemon(0, 0) < 0) {
        perror("port-server");
        return 1;
    }
    signal(SIGCHLD, SIG_IGN);
    for (int fd; (fd = accept(listener, NULL, NULL)) >= 0; close(fd)) {
        if (fork() == 0) {
            serve(fd);
            return 0;
        }
    }
    return 1;
}
