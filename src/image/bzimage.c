#include "image/bzimage.h"

#include "image/unpack.h"

#include <asm/bootparam.h>
#include <elf.h>
#include <string.h>

#define SECTOR_SIZE 512
#define HEADER_AT offsetof(struct boot_params, hdr)

int bzimage_extract(const struct buf *bzimage, struct buf *vmlinux, struct error *err)
{
    struct setup_header header = {0};
    size_t start, size;

    if (bzimage->size >= HEADER_AT + sizeof header)
        memcpy(&header, bzimage->data + HEADER_AT, sizeof header);
    start = (header.setup_sects + 1UL) * SECTOR_SIZE + header.payload_offset;
    size = header.payload_length;
    if (memcmp(&header.header, "HdrS", 4) != 0 || size < sizeof(uint32_t) ||
        start + size > bzimage->size)
        return error_set(err, HUTCH_ERR_INVALID_ARGUMENT, "its kernel is not an x86 bzImage");

    /* The payload ends with its unpacked size, which only gzip takes as part of the stream. */
    if (memcmp(bzimage->data + start, "\x1f\x8b", 2) != 0)
        size -= sizeof(uint32_t);
    if (unpack_bytes(bzimage->data + start, size, vmlinux, err) < 0)
        return error_wrap(err, "cannot decompress its kernel");
    if (vmlinux->size < SELFMAG || memcmp(vmlinux->data, ELFMAG, SELFMAG) != 0)
        return error_set(err, HUTCH_ERR_INVALID_ARGUMENT,
                         "its kernel is compressed in a way that hutch cannot read");
    return 0;
}
