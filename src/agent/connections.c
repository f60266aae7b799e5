/*
 * The kernel's tables name each connection's inode, and /proc the descriptors that have it. The
 * agent borrows one and disconnects it. Unlike SOCK_DESTROY, that needs no module.
 */
#include "agent/connections.h"

#include "base/fs.h"
#include "base/guest.h"

#include <arpa/inet.h>
#include <ctype.h>
#include <stdio.h>
#include <string.h>
#include <sys/pidfd.h>

/* How /proc/net/tcp6 starts an IPv4 address. No other kind leaves the guest. */
#define MAPPED "0000000000000000FFFF0000"
#define SOCKET_LINK "socket:["

struct search {
    struct buf inodes; /* as in "[12][345]" */
    const char *pid;
};

/* Returns 0 for an address that is not IPv4. */
static uint32_t parse_address(const char *text)
{
    if (strncmp(text, MAPPED, strlen(MAPPED)) == 0)
        text += strlen(MAPPED);
    return strcspn(text, ":") == 8 ? ntohl((uint32_t)strtoul(text, NULL, 16)) : 0;
}

static bool leads_out(uint32_t local, uint32_t remote)
{
    return local == GUEST_ADDRESS && remote != GUEST_ADDRESS && remote != INADDR_ANY &&
           remote >> IN_CLASSA_NSHIFT != IN_LOOPBACKNET;
}

static void collect(const char *path, struct buf *inodes)
{
    FILE *table = fopen(path, "re");
    char line[256], local[40], remote[40], inode[24];

    if (!table)
        return;
    while (fgets(line, sizeof line, table)) {
        /* One that no process has open is given inode 0. */
        if (sscanf(line, "%*s %39s %39s %*s %*s %*s %*s %*s %*s %23s", local, remote, inode) == 3 &&
            inode[0] != '0' && leads_out(parse_address(local), parse_address(remote)))
            buf_printf(inodes, "[%s]", inode);
    }
    fclose(table);
}

static void disconnect(const char *pid, const char *fd)
{
    auto_close int process = pidfd_open((pid_t)strtol(pid, NULL, 10), 0);
    auto_close int copy = pidfd_getfd(process, (int)strtol(fd, NULL, 10), 0);

    if (copy >= 0)
        (void)!connect(copy, &(struct sockaddr){AF_UNSPEC}, sizeof(struct sockaddr));
}

static int visit_descriptor(void *arg, const char *fd, struct error *err)
{
    struct search *search = arg;
    char target[32] = "";

    if (readlink(fs_path("/proc/%s/fd/%s", search->pid, fd), target, sizeof target - 1) > 0 &&
        strncmp(target, SOCKET_LINK, strlen(SOCKET_LINK)) == 0 &&
        strstr(buf_text(&search->inodes), strchr(target, '[')))
        disconnect(search->pid, fd);
    return 0;
}

static int visit_process(void *arg, const char *name, struct error *err)
{
    struct search *search = arg;
    struct error has_ended;

    search->pid = name;
    if (isdigit((unsigned char)name[0]))
        fs_each(fs_path("/proc/%s/fd", name), visit_descriptor, search, &has_ended);
    return 0;
}

void connections_reset(void)
{
    struct search search = {0};
    struct error no_proc;

    collect("/proc/net/tcp", &search.inodes);
    collect("/proc/net/tcp6", &search.inodes);
    if (search.inodes.size > 0)
        fs_each("/proc", visit_process, &search, &no_proc);
    buf_fini(&search.inodes);
}
