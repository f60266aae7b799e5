/* What the operator decides about sandboxes. docs/configuration.md describes each. */
#pragma once

#include "archive/key.h"
#include "egress/host.h"
#include "image/import.h"
#include "secret/vault.h"
#include "store/events.h"
#include "tenant/tenancy.h"
#include "vmm/vmm.h"

#define SANDBOXES_MAX 4096

struct capacity_settings {
    uint32_t sandboxes;
    uint32_t memory_mib; /* 0 for all that the host has */
    double cpu_overcommit, memory_overcommit, disk_overcommit;
    uint32_t memory_reserve_mib, disk_reserve_mib;
};

struct settings {
    char *state_dir;
    uint32_t workers;
    double time_scale;

    struct vmm_settings vmm;
    enum hutch_isolation isolation; /* unknown for the best that works */

    char *image;
    struct vmm_size size;
    uint64_t heartbeat_ms, keep_failed_ms;

    uint32_t pool_size, pool_memory_mib, templates;
    struct capacity_settings capacity;
    struct import_settings images;
    struct archive_settings archives;
    struct audit_settings audit;
    struct vault_settings secrets;
    struct network_settings network;
    struct tenancy *tenancy; /* for the loop alone, since a reload replaces it */
};

/* A size as a caller gives it, with the defaults in place of its zeros. */
static inline struct vmm_size settings_size(const struct settings *settings, uint32_t cpus,
                                            uint32_t memory_mib, uint32_t disk_mib)
{
    return (struct vmm_size){
        .cpus = cpus ?: settings->size.cpus,
        .memory_mib = memory_mib ?: settings->size.memory_mib,
        .disk_mib = disk_mib ?: settings->size.disk_mib,
    };
}
