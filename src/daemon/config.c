#include "daemon/config.h"

#include "base/mem.h"
#include "base/paths.h"
#include "base/text.h"
#include "daemon/option.h"
#include "net/slot.h"

#define AS(kind, member) &option_##kind, offsetof(struct config, member)
#define refuse(err, ...) error_set(err, HUTCH_ERR_INVALID_ARGUMENT, __VA_ARGS__)

/* clang-format off */
static const struct option options[] = {
    {"daemon", "state_dir",    DEFAULT_STATE_DIR, RESTART, AS(text,  settings.state_dir), 1},
    {"daemon", "socket",       "auto",            RESTART, AS(text,  socket)},
    {"daemon", "socket_group", "",                TENANCY, AS(group, settings.tenancy)},
    {"daemon", "clients",      "4096",            LIVE,    AS(count, clients), 1, 65536},
    {"daemon", "log_level",    "info",            LIVE,    AS(level, log_level)},
    {"daemon", "on_exit",      "keep",            LIVE,    AS(fate,  keep_on_exit)},
    {"daemon", "workers",      "16",              RESTART, AS(count, settings.workers), 2, 256},
    {"daemon", "time_scale",   "1",               RESTART, AS(ratio, settings.time_scale)},

    {"vmm", "backend",       "auto",       RESTART, AS(text,      settings.vmm.backend)},
    {"vmm", "isolation",     "auto",       RESTART, AS(isolation, settings.isolation)},
    {"vmm", "firecracker",   "auto",       RESTART, AS(text,      settings.vmm.firecracker)},
    {"vmm", "qemu",          "auto",       RESTART, AS(text,      settings.vmm.qemu)},
    {"vmm", "cgroup_parent", "auto",       RESTART, AS(text,      settings.vmm.cgroup_parent)},
    {"vmm", "uid_base",      "1879048192", RESTART, AS(count,     settings.vmm.uid_base), 65536, 4000000000},

    {"sandbox", "image",          "debian", LIVE, AS(image,    settings.image), 1},
    {"sandbox", "cpus",           "1",      LIVE, AS(count,    settings.size.cpus), 1, 32},
    {"sandbox", "memory",         "512M",   LIVE, AS(size,     settings.size.memory_mib), 128, 1 << 20},
    {"sandbox", "disk",           "4G",     LIVE, AS(size,     settings.size.disk_mib), 64, 4 << 20},
    {"sandbox", "heartbeat",      "10s",    LIVE, AS(duration, settings.heartbeat_ms), 100},
    {"sandbox", "keep_failed",    "1h",     LIVE, AS(duration, settings.keep_failed_ms)},
    {"sandbox", "disk_bandwidth", "0",      LIVE, AS(size,     settings.vmm.disk_mib_per_s), 0, 1 << 20},
    {"sandbox", "disk_iops",      "0",      LIVE, AS(count,    settings.vmm.disk_iops), 0, 100000000},

    {"network", "resolver",       "auto", RESTART, AS(servers,  settings.network.resolver)},
    {"network", "upstream_ca",    "",     RESTART, AS(optional, settings.network.upstream_ca)},
    {"network", "upstream_proxy", "",     RESTART, AS(optional, settings.network.upstream_proxy)},
    {"network", "open_ranges",    "",     RESTART, AS(ranges,   settings.network.opened), 0, 32},
    {"network", "flows",          "256",  LIVE,    AS(count,    settings.network.flows), 1, 16384},
    {"network", "lookups",        "100",  LIVE,    AS(count,    settings.network.lookups_per_s), 1, 100000},
    {"network", "bandwidth",      "0",    LIVE,    AS(size,    settings.network.mib_per_s), 0, 1 << 20},
    {"network", "pins",           "512",  LIVE,    AS(count,    settings.network.pins), 1, SLOT_PINS_MAX},

    {"pool", "size",      "2",  LIVE, AS(count, settings.pool_size), 0, 1024},
    {"pool", "memory",    "8G", LIVE, AS(size,  settings.pool_memory_mib)},
    {"pool", "templates", "16", LIVE, AS(count, settings.templates), 1, 1024},

    {"capacity", "sandboxes",         "1024", RESTART, AS(count, settings.capacity.sandboxes), 1, SANDBOXES_MAX},
    {"capacity", "memory",            "0",    LIVE,    AS(size,  settings.capacity.memory_mib)},
    {"capacity", "cpu_overcommit",    "128",  LIVE,    AS(ratio, settings.capacity.cpu_overcommit)},
    {"capacity", "memory_overcommit", "2",    LIVE,    AS(ratio, settings.capacity.memory_overcommit)},
    {"capacity", "disk_overcommit",   "20",   LIVE,    AS(ratio, settings.capacity.disk_overcommit)},
    {"capacity", "memory_reserve",    "256M", LIVE,    AS(size,  settings.capacity.memory_reserve_mib)},
    {"capacity", "disk_reserve",      "1G",   LIVE,    AS(size,  settings.capacity.disk_reserve_mib)},

    {"images", "size",    "32G",     LIVE, AS(size,  settings.images.size_mib), 1, 1 << 20},
    {"images", "entries", "2000000", LIVE, AS(count, settings.images.entries), 1, 100000000},
    {"images", "imports", "4",       LIVE, AS(count, settings.images.at_once), 1, 64},

    {"archives", "trusted_keys", "auto", LIVE, AS(text,  settings.archives.trusted_keys)},
    {"archives", "transfers",    "8",    LIVE, AS(count, settings.archives.at_once), 1, 64},

    {"secrets", "storage",  "disk", RESTART, AS(storage, settings.secrets.memory_only)},
    {"secrets", "key_file", "auto", RESTART, AS(text,    settings.secrets.key_file)},

    {"audit", "history",        "128M",        RESTART, AS(size,     settings.audit.history_mib), 1, 1 << 20},
    {"audit", "file",           "audit.jsonl", RESTART, AS(optional, settings.audit.file)},
    {"audit", "file_size",      "64M",         RESTART, AS(size,     settings.audit.file_mib), 1, 1 << 20},
    {"audit", "files",          "8",           RESTART, AS(count,    settings.audit.files), 1, 10000},
    {"audit", "usage_interval", "5m",          LIVE,    AS(duration, settings.audit.usage_interval_ms), 100},

    {"metrics", "listen", "none", RESTART, AS(endpoint, metrics)},
};
/* clang-format on */

#define each_option(option)                                                                        \
    for (const struct option *option = options; option < options + ARRAY_SIZE(options); option++)

static void *value_of(const struct config *config, const struct option *option)
{
    return (char *)config + option->offset;
}

void config_init(struct config *config)
{
    struct error err;

    *config = (struct config){.settings.tenancy = tenancy_new()};
    each_option (option) {
        if (option->kind->parse(option, option->fallback, value_of(config, option), &err) < 0)
            abort();
    }
}

void config_fini(struct config *config)
{
    each_option (option) {
        if (option->kind->same)
            free(*(void **)value_of(config, option));
    }
    for (size_t at = 0; at < config->retired.size; at += sizeof(void *))
        free(*(void **)(config->retired.data + at));
    buf_fini(&config->retired);
    tenancy_free(config->settings.tenancy);
}

/* Setting. */

static bool is_in(const struct option *option, const char *section)
{
    return strcasecmp(option->section, section) == 0;
}

int config_check_section(const char *section, struct error *err)
{
    const char *name = section + strcspn(section, " \t");
    auto_free char *word = mem_printf("%.*s", (int)(name - section), section);
    struct nearest nearest = {word};
    auto_buf struct buf all = {0};

    if (tenancy_has_section(section))
        return 0;
    if (name[0] && text_offer(&nearest, "tenant"))
        return refuse(err, "there is no section [%s]; did you mean [tenant%s]?", section, name);
    each_option (option) {
        if (is_in(option, section))
            return 0;
        text_offer(&nearest, option->section);
        if (option == options || !is_in(option - 1, option->section))
            buf_printf(&all, "[%s], ", option->section);
    }
    text_offer(&nearest, "roles");
    text_offer(&nearest, "tenants");
    if (nearest.best)
        return refuse(err, "there is no section [%s]; did you mean [%s]?", section, nearest.best);
    return refuse(err, "there is no section [%s]; there are %s[roles], [tenants] and [tenant NAME]",
                  section, buf_text(&all));
}

/* The section's own keys are offered first, and so win a tie. */
static int unknown_key(const char *section, const char *key, struct error *err)
{
    struct nearest nearest = {key};
    auto_buf struct buf all = {0};
    const char *elsewhere = NULL;

    each_option (option) {
        if (is_in(option, section)) {
            text_offer(&nearest, option->key);
            buf_printf(&all, "%s%s", all.size ? ", " : "", option->key);
        }
    }
    each_option (option) {
        if (text_offer(&nearest, option->key))
            elsewhere = option->section;
    }
    if (elsewhere)
        return refuse(err, "[%s] has no key '%s'; did you mean '%s' under [%s]?", section, key,
                      nearest.best, elsewhere);
    if (nearest.best)
        return refuse(err, "[%s] has no key '%s'; did you mean '%s'?", section, key, nearest.best);
    return refuse(err, "[%s] has no key '%s'; it has %s", section, key, buf_text(&all));
}

int config_set(struct config *config, const char *section, const char *key, const char *value,
               struct error *err)
{
    if (tenancy_has_section(section))
        return tenancy_set(config->settings.tenancy, section, key, value, err);
    each_option (option) {
        if (!is_in(option, section) || strcasecmp(option->key, key) != 0)
            continue;
        if (option->kind->parse(option, value, value_of(config, option), err) < 0)
            return error_wrap(err, "%s.%s", option->section, option->key);
        return 0;
    }
    return config_check_section(section, err) ?: unknown_key(section, key, err);
}

int config_assign(struct config *config, const char *assignment, struct error *err)
{
    auto_free char *copy = mem_strdup(assignment);
    char *value = copy, *key = strsep(&value, "=");
    const char *section = strsep(&key, ".");

    if (!key || !value)
        return refuse(err, "'%s' is not SECTION.KEY=VALUE", assignment);
    return config_set(config, section, key, value, err);
}

/* Reloading. */

void config_adopt(struct config *config, struct config *fresh, struct config_changes *changes)
{
    struct tenancy *replaced = config->settings.tenancy;

    each_option (option) {
        const struct option_kind *kind = option->kind;
        void *ours = value_of(config, option), *theirs = value_of(fresh, option);

        if (option->change == TENANCY ||
            (kind->same ? kind->same(ours, theirs) : memcmp(ours, theirs, kind->size) == 0))
            continue;
        buf_printf(option->change == LIVE ? &changes->applied : &changes->pending, "%s.%s ",
                   option->section, option->key);
        if (option->change != LIVE)
            continue;
        if (kind->same)
            buf_append(&config->retired, ours, sizeof(void *));
        memcpy(ours, theirs, kind->size);
        memset(theirs, 0, kind->size);
    }
    tenancy_compare(replaced, fresh->settings.tenancy, &changes->applied);
    config->settings.tenancy = fresh->settings.tenancy;
    fresh->settings.tenancy = replaced;
}
