#include "vmm/qemu_args.h"

#include "base/arch.h"
#include "base/guest.h"
#include "base/mem.h"

#include <assert.h>
#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>

#define option(args, name, ...) (qemu_args_add(args, name), qemu_args_add(args, __VA_ARGS__))

void qemu_args_fini(struct qemu_args *args)
{
    while (args->count > 0)
        free((char *)args->items[--args->count]);
}

void qemu_args_add(struct qemu_args *args, const char *format, ...)
{
    va_list values;
    char *item;

    assert(args->count + 1 < QEMU_ARGS_MAX);
    va_start(values, format);
    if (vasprintf(&item, format, values) < 0)
        item = NULL;
    va_end(values);
    args->items[args->count++] = mem_check(item);
}

static void add_machine(struct qemu_args *args, const struct vmm_host *host, struct vmm_size size)
{
    bool hardware = host->isolation == HUTCH_ISOLATION_HARDWARE;

    /* Mapped private, so the guest's changes are the pages that are no longer the file's. */
    option(args, "-object", "memory-backend-file,id=memory,mem-path=memory,size=%uM,share=off",
           size.memory_mib);
    option(args, "-machine", "%s,memory-backend=memory,suppress-vmdesc=on", arch.qemu_machine);
    option(args, "-m", "%uM", size.memory_mib);
    option(args, "-smp", "%u", size.cpus);
    /* A smaller translation cache, or an older CPU model, makes emulation several times slower. */
    option(args, "-accel", hardware ? "kvm" : "tcg,tb-size=64");
    option(args, "-cpu", "%s", hardware ? arch.qemu_kvm_cpu : arch.qemu_emulated_cpu);
    /* Device state is saved by itself, without a migration's preamble. */
    option(args, "-global", "migration.send-configuration=off");
}

/* No balloon, ever: its free-page reporting punches holes in the memory file that siblings share.
 */
static void add_devices(struct qemu_args *args, const struct vmm_settings *settings)
{
    /*
     * Nothing waits for the host's disk, and a full one is an I/O error in the guest, not a pause.
     * Left to itself, each restore would drop the shared image from the host's page cache.
     */
    auto_free char *drive = mem_printf("if=none,format=raw,aio=threads,cache=unsafe,werror=report,"
                                       "file.locking=off,file.drop-cache=off,"
                                       "throttling.bps-total=%llu,throttling.iops-total=%u",
                                       settings->disk_mib_per_s * MiB, settings->disk_iops);

    option(args, "-global", "virtio-mmio.force-legacy=off");
    option(args, "-drive", "id=image,file=image,readonly=on,%s", drive);
    option(args, "-device", "virtio-blk-device,drive=image");
    option(args, "-drive", "id=disk,file=disk,discard=unmap,%s", drive);
    option(args, "-device", "virtio-blk-device,drive=disk");

    option(args, "-chardev", "file,id=console,path=console,append=on");
    option(args, "-serial", "chardev:console");
    option(args, "-chardev", "socket,id=link,fd=%d,server=on,wait=off", QEMU_LINK_FD);
    option(args, "-device", "virtio-serial-device,max_ports=2");
    option(args, "-device", "virtserialport,chardev=link,name=" GUEST_SERIAL_NAME);
}

/* QEMU sees that the TAP has virtio headers, and then offers the guest every offload. */
static void add_network(struct qemu_args *args)
{
    option(args, "-netdev", "tap,id=wire,fd=%d", QEMU_TAP_FD);
    option(args, "-device", "virtio-net-device,netdev=wire,guest_announce=off,mac=" GUEST_MAC_TEXT);
    /* After a restore QEMU would tell the switches where the guest now is, and be refused. */
    option(args, "-global", "migration.announce-rounds=0");
}

static void add_kernel(struct qemu_args *args, const struct vmm_host *host)
{
    char emulated[128] = "";

    /* On a busy host, an emulated guest that measures its own clock hangs. */
    if (host->isolation == HUTCH_ISOLATION_EMULATED)
        snprintf(emulated, sizeof emulated, "%s %s=%" PRIu64, arch.emulated_args,
                 arch.clock_rate_arg, host->clock_rate_khz);
    option(args, "-kernel", "kernel");
    option(args, "-initrd", "initramfs");
    option(args, "-append", "%s %s reboot=t " GUEST_KERNEL_ARGS " " GUEST_LINK_SERIAL,
           arch.kernel_args, emulated);
}

void qemu_args_describe(struct qemu_args *args, const struct vmm_host *host, struct vmm_size size,
                        bool boot)
{
    qemu_args_add(args, "%s", host->program);
    qemu_args_add(args, "-nodefaults");
    qemu_args_add(args, "-no-user-config");
    qemu_args_add(args, "-no-reboot");
    qemu_args_add(args, "-S");
    option(args, "-display", "none");
    option(args, "-sandbox", "on,obsolete=deny,elevateprivileges=deny,spawn=deny");
    option(args, "-chardev", "socket,id=monitor,fd=%d,server=on,wait=off", QEMU_MONITOR_FD);
    option(args, "-mon", "chardev=monitor,mode=control");

    add_machine(args, host, size);
    add_devices(args, host->settings);
    add_network(args);
    if (boot)
        add_kernel(args, host);
    else
        option(args, "-incoming", "fd:%d", QEMU_STATE_FD);
}
