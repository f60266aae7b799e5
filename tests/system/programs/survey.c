/* Prints all that there is to know about each file below a folder, a line for each, in no order. */
#include <ftw.h>
#include <limits.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>
#include <sys/xattr.h>
#include <unistd.h>

static size_t prefix;

static uint32_t checksum(const char *path)
{
    FILE *file = fopen(path, "re");
    uint32_t sum = 0;

    if (!file)
        _exit(1);
    for (int byte; (byte = getc_unlocked(file)) != EOF;)
        sum = sum * 31 + (uint32_t)byte;
    fclose(file);
    return sum;
}

static void print_xattrs(const char *path)
{
    unsigned char value[4096];
    char names[4096];
    ssize_t size = llistxattr(path, names, sizeof names);

    for (char *name = names; name < names + size; name += strlen(name) + 1) {
        ssize_t got = lgetxattr(path, name, value, sizeof value);

        printf(" %s=", name);
        for (ssize_t i = 0; i < got; i++)
            printf("%02x", value[i]);
    }
}

static int visit(const char *path, const struct stat *status, int kind, struct FTW *place)
{
    char target[PATH_MAX] = "";

    printf(".%s\tmode=%o owner=%u:%u time=%ld.%09ld", path + prefix, status->st_mode,
           status->st_uid, status->st_gid, status->st_mtim.tv_sec, status->st_mtim.tv_nsec);
    if (!S_ISDIR(status->st_mode))
        printf(" links=%lu size=%ld device=%lx", status->st_nlink, status->st_size,
               status->st_rdev);
    if (S_ISREG(status->st_mode))
        printf(" sum=%x", checksum(path));
    if (readlink(path, target, sizeof target - 1) > 0)
        printf(" target=%s", target);
    print_xattrs(path);
    putchar('\n');
    return kind == FTW_DNR || kind == FTW_NS;
}

int main(int argc, char **argv)
{
    if (argc != 2)
        return 2;
    prefix = strlen(argv[1]);
    return nftw(argv[1], visit, 16, FTW_PHYS) != 0;
}
