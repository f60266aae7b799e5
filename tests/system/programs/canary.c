/*
 * Searches a guest from the inside, and prints each canary that it meets. It knows only what a
 * canary looks like, so a search plants none.
 *
 *     canary files PATH...             files, block devices, and folders as far as their mount goes
 *     canary vsock CID FIRST LAST      what each of those ports says to a caller
 *     canary serve PORT TEXT           says TEXT on that port, from the background
 */
#include <err.h>
#include <fcntl.h>
#include <ftw.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include <linux/vm_sockets.h>

#define MARK "@canary-"
#define DIGITS 32
#define CANARY_SIZE (sizeof MARK - 1 + DIGITS)
#define BLOCK_SIZE (1 << 20)
#define PAGE 4096

/* Returns -1 if a read fails. */
static int search(int fd)
{
    /* The end of each block is kept in front of the next, for a canary that lies across both. */
    static char space[PAGE + BLOCK_SIZE + 1] __attribute__((aligned(PAGE)));
    char *block = space + PAGE, *start = block - (CANARY_SIZE - 1);
    ssize_t size;

    memset(start, 0, CANARY_SIZE - 1);
    while ((size = read(fd, block, BLOCK_SIZE)) > 0) {
        block[size] = '\0';
        for (char *at = start; (at = memchr(at, MARK[0], (size_t)(start + size - at))); at++) {
            if (memcmp(at, MARK, strlen(MARK)) == 0 &&
                strspn(at + strlen(MARK), "0123456789abcdef") >= DIGITS)
                printf("%.*s\n", (int)CANARY_SIZE, at);
        }
        memmove(start, start + size, CANARY_SIZE - 1);
    }
    return (int)size;
}

static int visit(const char *path, const struct stat *about, int type, struct FTW *place)
{
    static dev_t mount;
    int device = S_ISBLK(about->st_mode) && place->level == 0;
    int fd;

    /* FTW_MOUNT would pass over an overlay's files, which have the devices of its layers. */
    if (place->level == 0)
        mount = about->st_dev;
    if (type == FTW_D && about->st_dev != mount)
        return FTW_SKIP_SUBTREE;
    if (type != FTW_F || !(device || S_ISREG(about->st_mode)))
        return FTW_CONTINUE;
    fd = open(path, O_RDONLY | (device ? O_DIRECT : 0));
    if (fd < 0 || search(fd) < 0)
        err(1, "cannot read %s", path);
    close(fd);
    return FTW_CONTINUE;
}

static unsigned number(const char *text)
{
    return (unsigned)strtoul(text, NULL, 10);
}

static int new_socket(void)
{
    int fd = socket(AF_VSOCK, SOCK_STREAM, 0);

    if (fd < 0)
        err(1, "cannot make a socket");
    return fd;
}

static void call(unsigned cid, unsigned port)
{
    struct sockaddr_vm address = {.svm_family = AF_VSOCK, .svm_cid = cid, .svm_port = port};
    int fd = new_socket();

    if (connect(fd, (struct sockaddr *)&address, sizeof address) == 0) {
        printf("open:%u\n", port);
        shutdown(fd, SHUT_WR);
        search(fd);
    }
    close(fd);
}

static void serve(unsigned port, const char *text)
{
    struct sockaddr_vm address = {
        .svm_family = AF_VSOCK,
        .svm_cid = VMADDR_CID_ANY,
        .svm_port = port,
    };
    int fd = new_socket();

    if (bind(fd, (struct sockaddr *)&address, sizeof address) < 0 || listen(fd, 1) < 0 ||
        daemon(0, 0) < 0)
        err(1, "cannot serve port %u", port);
    for (int caller; (caller = accept(fd, NULL, NULL)) >= 0; close(caller))
        send(caller, text, strlen(text), MSG_NOSIGNAL);
}

int main(int argc, char **argv)
{
    if (argc > 2 && strcmp(argv[1], "files") == 0) {
        for (int i = 2; i < argc; i++) {
            if (nftw(argv[i], visit, 16, FTW_PHYS | FTW_ACTIONRETVAL) < 0)
                err(1, "cannot walk %s", argv[i]);
        }
    } else if (argc == 5 && strcmp(argv[1], "vsock") == 0) {
        for (unsigned port = number(argv[3]); port <= number(argv[4]); port++)
            call(number(argv[2]), port);
    } else if (argc == 4 && strcmp(argv[1], "serve") == 0) {
        serve(number(argv[2]), argv[3]);
    } else {
        errx(2, "expected files PATH..., vsock CID FIRST LAST or serve PORT TEXT");
    }
    return 0;
}
