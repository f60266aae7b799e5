#include "agent/hostname.h"

#include "agent/regular.h"
#include "agent/rootfs.h"
#include "base/log.h"
#include "base/mem.h"

#include <limits.h>
#include <string.h>

#define HOSTNAME "/etc/hostname"
#define HOSTS "/etc/hosts"
#define FILE_SIZE_MAX (16 * MiB)

#define LOCALHOST "127.0.0.1\tlocalhost\n::1\tlocalhost ip6-localhost ip6-loopback\n"
#define OWN_ADDRESS "127.0.1.1\t"
#define OWN_MARK " # this sandbox\n"

/* Open for as long as the files are as we made them, since set-up is on the path of every create.
 */
static int hostname_fd = -1, hosts_fd = -1;

static int rewrite(int fd, const char *before, const char *name, const char *after)
{
    auto_buf struct buf text = {0};
    off_t old_size = lseek(fd, 0, SEEK_END);

    buf_printf(&text, "%s%s%s", before, name, after);
    if (pwrite(fd, text.data, text.size, 0) < 0)
        return -1;
    return old_size > (off_t)text.size ? ftruncate(fd, (off_t)text.size) : 0;
}

/* Returns where the name is on the line that has our mark, or NULL. */
static const char *find_own_name(const char *hosts)
{
    const char *line = strstr(hosts, OWN_MARK);

    if (!line)
        return NULL;
    while (line > hosts && line[-1] != '\n')
        line--;
    return strncmp(line, OWN_ADDRESS, strlen(OWN_ADDRESS)) ? NULL : line + strlen(OWN_ADDRESS);
}

/* Fills in `old` if the file still has it. */
static int edit_hosts(const char *name, char old[HOST_NAME_MAX + 1], struct error *err)
{
    auto_buf struct buf text = {0};
    auto_free char *line = NULL;
    const char *own;
    size_t size;

    if (regular_load(HOSTS, FILE_SIZE_MAX, &text, err) < 0)
        return -1;
    own = find_own_name(buf_text(&text));
    if (!own) {
        bool ended = text.size == 0 || text.data[text.size - 1] == '\n';

        line = mem_printf("%s" OWN_ADDRESS "%s" OWN_MARK, ended ? "" : "\n", name);
        return regular_splice(HOSTS, &text, text.size, 0, line, err);
    }
    size = strcspn(own, " \t");
    *(char *)mempcpy(old, own, MIN(size, HOST_NAME_MAX)) = '\0';
    return regular_splice(HOSTS, &text, (size_t)(own - (char *)text.data), size, name, err);
}

static int edit_hostname(const char *name, const char *old, struct error *err)
{
    auto_buf struct buf text = {0};
    auto_free char *ours = mem_printf("%s\n", old);

    if (regular_load(HOSTNAME, FILE_SIZE_MAX, &text, err) < 0)
        return -1;
    if (strcmp(buf_text(&text), ours) != 0)
        return 0;
    return regular_splice(HOSTNAME, &text, 0, strlen(old), name, err);
}

/* Whatever has become of the files, the sandbox must still start. */
static void edit_files(const char *name)
{
    char old[HOST_NAME_MAX + 1] = "";
    struct error err;

    gethostname(old, sizeof old);
    if (edit_hosts(name, old, &err) < 0)
        log_warn("the host name may not resolve", "error", err.message);
    if (edit_hostname(name, old, &err) < 0)
        log_warn("the host name is not recorded", "error", err.message);
}

int hostname_set(const char *name, struct error *err)
{
    if (hosts_fd < 0)
        edit_files(name);
    else if (rewrite(hostname_fd, "", name, "\n") < 0 ||
             rewrite(hosts_fd, LOCALHOST OWN_ADDRESS, name, OWN_MARK) < 0)
        return error_sys(err, "cannot write the host name %s", name);
    if (sethostname(name, strlen(name)) < 0)
        return error_sys(err, "cannot set the host name to %s", name);
    return 0;
}

void hostname_cede_files(void)
{
    fd_close(&hostname_fd);
    fd_close(&hosts_fd);
}

int hostname_init(struct error *err)
{
    if (rootfs_is_used())
        return 0;
    hostname_fd = rootfs_claim_file(HOSTNAME, err);
    hosts_fd = rootfs_claim_file(HOSTS, err);
    return hostname_fd < 0 || hosts_fd < 0 ? -1 : hostname_set(HOSTNAME_NONE, err);
}
