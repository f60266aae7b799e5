#include "vmm/pages.h"

#include "base/fs.h"
#include "base/mem.h"

#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <sys/uio.h>

#define MAPS_MAX (16 * MiB)
#define BLOCK_SIZE (256 * KiB)
#define BATCH 1024

/* An entry of /proc/PID/pagemap. */
#define ENTRY_PRESENT (1ULL << 63)
#define ENTRY_SWAPPED (1ULL << 62)
#define ENTRY_FILE (1ULL << 61)

/* PAGEMAP_SCAN, from Linux 6.7, which the headers of older systems lack. */
struct scan_range {
    uint64_t start, end, categories;
};

struct scan {
    uint64_t size, flags, start, end, walk_end, ranges, ranges_max, pages_max;
    uint64_t inverted, all_of, any_of, returned;
};

#define SCAN _IOWR('f', 16, struct scan)
#define SCAN_FILE (1 << 2)
#define SCAN_PRESENT (1 << 3)
#define SCAN_SWAPPED (1 << 4)

struct transfer {
    pid_t pid;
    int pagemap, copy;
    uint64_t start, end; /* of the mapping */
    void *block;
};

static int find_mapping(struct transfer *transfer, const char *mapped, struct error *err)
{
    auto_buf struct buf maps = {0};
    struct stat file;

    if (stat(mapped, &file) < 0)
        return error_sys(err, "cannot find %s", mapped);
    if (fs_read(fs_path("/proc/%d/maps", transfer->pid), MAPS_MAX, &maps, err) < 0)
        return -1;
    /* Not by device, which on some file systems is not the one that stat() gives. */
    for (char *rest = buf_text(&maps), *line; (line = strsep(&rest, "\n"));) {
        uint64_t inode;

        /* NOLINTNEXTLINE(cert-err34-c): the kernel wrote the numbers. */
        if (sscanf(line, "%" SCNx64 "-%" SCNx64 " rw-p 00000000 %*s %" SCNu64, &transfer->start,
                   &transfer->end, &inode) == 3 &&
            inode == file.st_ino && transfer->end - transfer->start == (uint64_t)file.st_size)
            return 0;
    }
    return error_set(err, HUTCH_ERR_INTERNAL, "the process has not mapped %s", mapped);
}

static int copy_range(struct transfer *transfer, uint64_t start, uint64_t end, struct error *err)
{
    while (start < end) {
        struct iovec ours = {transfer->block, MIN(end - start, BLOCK_SIZE)};
        /* NOLINTNEXTLINE(performance-no-int-to-ptr): it is an address in the other process. */
        struct iovec theirs = {(void *)(uintptr_t)start, ours.iov_len};
        ssize_t got = process_vm_readv(transfer->pid, &ours, 1, &theirs, 1, 0);

        if (got <= 0)
            return error_sys(err, "cannot read the process's memory");
        if (fs_write_at(transfer->copy, transfer->block, (size_t)got,
                        (off_t)(start - transfer->start), err) < 0)
            return -1;
        start += (uint64_t)got;
    }
    return 0;
}

/* Takes time only for the pages that are mapped. */
static int copy_by_scan(struct transfer *transfer, struct error *err)
{
    struct scan_range ranges[BATCH] = {0};
    struct scan scan = {
        .size = sizeof scan,
        .start = transfer->start,
        .end = transfer->end,
        .ranges = (uintptr_t)ranges,
        .ranges_max = BATCH,
        .inverted = SCAN_FILE,
        .all_of = SCAN_FILE,
        .any_of = SCAN_PRESENT | SCAN_SWAPPED,
    };

    for (; scan.start < scan.end; scan.start = scan.walk_end) {
        int count = ioctl(transfer->pagemap, SCAN, &scan);

        if (count < 0)
            return error_sys(err, "cannot scan the process's pages");
        for (int i = 0; i < count; i++) {
            if (copy_range(transfer, ranges[i].start, ranges[i].end, err) < 0)
                return -1;
        }
    }
    return 0;
}

static int copy_by_entries(struct transfer *transfer, struct error *err)
{
    uint64_t page = (uint64_t)getpagesize(), at = transfer->start, run = at;
    uint64_t entries[BATCH];

    while (at < transfer->end) {
        size_t count = MIN((transfer->end - at) / page, BATCH), size = count * sizeof entries[0];

        if (pread(transfer->pagemap, entries, size, (off_t)(at / page * sizeof entries[0])) !=
            (ssize_t)size)
            return error_set(err, HUTCH_ERR_INTERNAL, "cannot read the process's page map");
        for (size_t i = 0; i < count; i++, at += page) {
            if (entries[i] & (ENTRY_PRESENT | ENTRY_SWAPPED) && !(entries[i] & ENTRY_FILE))
                continue;
            if (copy_range(transfer, run, at, err) < 0)
                return -1;
            run = at + page;
        }
    }
    return copy_range(transfer, run, at, err);
}

int pages_copy_changed(pid_t pid, const char *mapped, const char *copy, struct error *err)
{
    auto_close int pagemap = open(fs_path("/proc/%d/pagemap", pid), O_RDONLY | O_CLOEXEC);
    auto_close int target = pagemap < 0 ? -1 : open(copy, O_WRONLY | O_CLOEXEC);
    auto_free void *block = mem_check(malloc(BLOCK_SIZE));
    struct transfer transfer = {pid, pagemap, target, .block = block};

    if (target < 0)
        return error_sys(err, "cannot open %s", pagemap < 0 ? "the process's page map" : copy);
    if (find_mapping(&transfer, mapped, err) < 0)
        return -1;
    if (copy_by_scan(&transfer, err) < 0 &&
        (err->errnum != ENOTTY || copy_by_entries(&transfer, err) < 0))
        return -1;
    /*
     * A process loses its pages well before its pidfd says that it has ended, and most kernels scan
     * what is left without an error. Its page map is empty from the start of that.
     */
    if (pread(pagemap, block, sizeof(uint64_t), 0) <= 0)
        return error_set(err, HUTCH_ERR_SANDBOX_FAILED, "the process has ended");
    return 0;
}
