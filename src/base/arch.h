/* Everything that depends on the CPU architecture. Another architecture is another row. */
#pragma once

#include <stdint.h>

/* Clears one bit of ECX in a CPUID leaf. The bitmap ends with bit 0, and an x keeps a bit. */
#define CPUID_CLEAR(leaf, bitmap)                                                                  \
    "{\"leaf\":\"" leaf "\",\"subleaf\":\"0x0\",\"flags\":0,"                                      \
    "\"modifiers\":[{\"register\":\"ecx\",\"bitmap\":\"" bitmap "\"}]}"
#define CPUID_NO_VMX CPUID_CLEAR("0x1", "0b0xxxxx")
#define CPUID_NO_SVM CPUID_CLEAR("0x80000001", "0b0xx")

struct arch {
    const char *debian;              /* as dpkg names it */
    const char *oci;                 /* as container images do */
    const char *kernel_packages[3];  /* Debian's names for the guest kernel, best first */
    const char *kernel_args;         /* for every guest */
    const char *emulated_args;       /* and for one without KVM */
    const char *clock_rate_arg;      /* tells an emulated guest its cycle counter's rate, in kHz */
    const char *cpuinfo_keys[3];     /* the lines of /proc/cpuinfo that a snapshot depends on */
    const char *qemu;                /* the program */
    const char *qemu_machine;        /* its -machine option */
    const char *qemu_kvm_cpu;        /* the host's, less the means to run VMs of its own */
    const char *qemu_emulated_cpu;   /* what is fastest without KVM */
    const char *firecracker_cpu;     /* the host's likewise, as JSON for its /cpu-config */
    const char *firecracker_machine; /* as the files of Firecracker's releases name it */
    const char *firecracker_url;     /* the release that set-up installs */
    const char *firecracker_sha256;  /* of that archive */
};

static const struct arch arch = {
#if defined(__x86_64__)
    .debian = "amd64",
    .oci = "amd64",
    .kernel_packages = {"linux-image-6.12-cloud-amd64", "linux-image-cloud-amd64"},
    /* No guest has a CMOS clock, and its driver would spin for a second to find that out. */
    .kernel_args = "console=ttyS0 i8042.noaux i8042.nomux i8042.nopnp i8042.dumbkbd "
                   "initcall_blacklist=cmos_init",
    /*
     * Before 8.0, QEMU leaves rubbish in the flags after a `cmpxchg16b`, and an interrupt just then
     * is a double fault. The kernel's allocator uses it all the time; programs may still. The rest
     * take bookkeeping off each switch and system call, and a twentieth off a command.
     */
    .emulated_args = "clearcpuid=cx16 psi=0 audit=0 nowatchdog",
    .clock_rate_arg = "tsc=reliable tsc_early_khz",
    .cpuinfo_keys = {"model name", "flags"},
    .qemu = "qemu-system-x86_64",
    .qemu_machine = "microvm,pit=off,pic=off,rtc=off",
    .qemu_kvm_cpu = "host,vmx=off,svm=off",
    /* Told that it is fast, a guest copies with `rep movsb`, which is emulated a byte at a time. */
    .qemu_emulated_cpu = "max,erms=off",
    .firecracker_cpu = "{\"cpuid_modifiers\":[" CPUID_NO_VMX "," CPUID_NO_SVM "]}",
    .firecracker_machine = "x86_64",
    .firecracker_url = "https://github.com/firecracker-microvm/firecracker/releases/download/"
                       "v1.17.0/firecracker-v1.17.0-x86_64.tgz",
    .firecracker_sha256 = "06094a1108ae9e82aa4c23a775aa92758f53f1175d422270d9d6162cb9ade558",
#else
#error "hutch does not know this architecture"
#endif
};

/* The counter whose rate `clock_rate_arg` gives. */
static inline uint64_t arch_cycles(void)
{
#if defined(__x86_64__)
    return __builtin_ia32_rdtsc();
#endif
}
