#include "daemon/config.h"

#include "base/mem.h"
#include "base/paths.h"
#include "base/text.h"
#include "base/units.h"
#include "image/reference.h"
#include "net/slot.h"
#include "rpc/schema.h"

#include <ini.h>
#include <inttypes.h>
#include <stdio.h>

#define AT(member) offsetof(struct config, member)
#define refuse(err, ...) error_set(err, HUTCH_ERR_INVALID_ARGUMENT, __VA_ARGS__)

struct option {
    const char *section, *key, *fallback;
    int (*parse)(const struct option *option, const char *text, void *at, struct error *err);
    size_t offset;
    uint64_t min, max;
};

/* An empty value, or "auto", leaves the choice to the daemon, unless `min` forbids that. */
static int text(const struct option *option, const char *value, void *at, struct error *err)
{
    bool unset = !value[0] || text_equal(value, "auto");

    if (unset && option->min)
        return refuse(err, "a value is needed");
    free(*(char **)at);
    *(char **)at = unset ? NULL : mem_strdup(value);
    return 0;
}

static int image(const struct option *option, const char *value, void *at, struct error *err)
{
    struct reference reference;

    return reference_parse(value, &reference, err) ?: text(option, value, at, err);
}

static int file(const struct option *option, const char *value, void *at, struct error *err)
{
    if (text_equal(value, "auto"))
        value = option->fallback;
    return text(option, strcasecmp(value, "none") == 0 ? "" : value, at, err);
}

static int count(const struct option *option, const char *value, void *at, struct error *err)
{
    uint64_t number;

    if (units_count(value, option->min, option->max, &number, err) < 0)
        return -1;
    *(uint32_t *)at = (uint32_t)number;
    return 0;
}

static int size(const struct option *option, const char *value, void *at, struct error *err)
{
    uint32_t *mib = at;

    if (units_mib(value, mib, err) < 0)
        return -1;
    if (*mib < option->min || (option->max && *mib > option->max))
        return refuse(err, "'%s' is not from %" PRIu64 " to %" PRIu64 " MiB", value, option->min,
                      option->max);
    return 0;
}

static int duration(const struct option *option, const char *value, void *at, struct error *err)
{
    if (units_ms(value, at, err) < 0)
        return -1;
    if (*(uint64_t *)at < option->min)
        return refuse(err, "'%s' is under %" PRIu64 " ms", value, option->min);
    return 0;
}

static int ratio(const struct option *option, const char *value, void *at, struct error *err)
{
    return units_ratio(value, at, err);
}

static int level(const struct option *option, const char *value, void *at, struct error *err)
{
    return log_parse_level(value, at, err);
}

static int fate(const struct option *option, const char *value, void *at, struct error *err)
{
    *(bool *)at = strcasecmp(value, "keep") == 0;
    if (!*(bool *)at && strcasecmp(value, "destroy") != 0)
        return refuse(err, "'%s' is not keep or destroy", value);
    return 0;
}

static int storage(const struct option *option, const char *value, void *at, struct error *err)
{
    *(bool *)at = strcasecmp(value, "memory") == 0;
    if (!*(bool *)at && strcasecmp(value, "disk") != 0)
        return refuse(err, "'%s' is not disk or memory", value);
    return 0;
}

static int isolation(const struct option *option, const char *value, void *at, struct error *err)
{
    for (unsigned i = 0; i < rpc_enum_isolation.count; i++) {
        if (strcasecmp(value, i ? rpc_enum_isolation.names[i] : "auto") == 0) {
            *(enum hutch_isolation *)at = i;
            return 0;
        }
    }
    return refuse(err, "'%s' is not auto, hardware or emulated", value);
}

/* The next item of a list with commas or spaces in it, or NULL. */
static char *next_item(char **rest)
{
    return strtok_r(NULL, ", \t", rest);
}

/* ADDRESS, IPV4:PORT or [IPV6]:PORT, written out as c-ares takes it. */
static int add_server(struct buf *list, char *server, struct error *err)
{
    char *colon = strrchr(server, ':');
    struct address address;
    uint64_t port = 53;

    if (colon && !address_parse(server, &address) && !strchr(colon, ']')) {
        if (units_count(colon + 1, 1, 65535, &port, err) < 0)
            return -1;
        *colon = '\0';
    }
    if (!address_parse(strtok_r(server, "[]", &colon) ?: "", &address))
        return refuse(err, "'%s' is not an IP address", server);
    buf_printf(list, address_is_ipv4(&address) ? "%s%s:%u" : "%s[%s]:%u", list->size ? "," : "",
               address_text(&address), (unsigned)port);
    return 0;
}

static int sharers(const struct option *option, const char *value, void *at, struct error *err)
{
    return groups_parse(&(*(struct tenancy **)at)->socket_group, value, err);
}

static int servers(const struct option *option, const char *value, void *at, struct error *err)
{
    auto_free char *copy = mem_strdup(text_equal(value, "auto") ? "" : value);
    auto_buf struct buf list = {0};

    for (char *rest = copy, *item; (item = next_item(&rest));) {
        if (add_server(&list, item, err) < 0)
            return -1;
    }
    return text(option, buf_text(&list), at, err);
}

static int ranges(const struct option *option, const char *value, void *at, struct error *err)
{
    auto_free char *copy = mem_strdup(value);
    auto_free struct range *items = mem_resize(NULL, option->max, sizeof *items);
    struct ranges *list = at;
    size_t length = 0;

    for (char *rest = copy, *item; (item = next_item(&rest));) {
        if (length == option->max)
            return refuse(err, "there are over %" PRIu64 " ranges", option->max);
        if (range_parse(item, &items[length++], err) < 0)
            return error_wrap(err, "'%s'", item);
    }
    free((void *)list->items);
    *list = (struct ranges){take_ptr(items), length};
    return 0;
}

/* clang-format off */
static const struct option options[] = {
    {"daemon", "state_dir",    DEFAULT_STATE_DIR, text, AT(settings.state_dir), 1},
    {"daemon", "socket",       "auto", text,  AT(socket)},
    {"daemon", "socket_group", "",     sharers, AT(settings.tenancy)},
    {"daemon", "clients",      "4096", count, AT(clients), 1, 65536},
    {"daemon", "log_level",    "info", level, AT(log_level)},
    {"daemon", "on_exit",      "keep", fate,  AT(keep_on_exit)},
    {"daemon", "workers",      "16",   count, AT(settings.workers), 2, 256},
    {"daemon", "time_scale",   "1",    ratio, AT(settings.time_scale)},

    {"vmm", "backend",       "auto",       text,      AT(settings.vmm.backend)},
    {"vmm", "isolation",     "auto",       isolation, AT(settings.isolation)},
    {"vmm", "firecracker",   "auto",       text,      AT(settings.vmm.firecracker)},
    {"vmm", "qemu",          "auto",       text,      AT(settings.vmm.qemu)},
    {"vmm", "cgroup_parent", "auto",       text,      AT(settings.vmm.cgroup_parent)},
    {"vmm", "uid_base",      "1879048192", count,     AT(settings.vmm.uid_base), 65536, 4000000000},

    {"sandbox", "image",       "debian", image,    AT(settings.image), 1},
    {"sandbox", "cpus",        "1",      count,    AT(settings.size.cpus), 1, 32},
    {"sandbox", "memory",      "512M",   size,     AT(settings.size.memory_mib), 128, 1 << 20},
    {"sandbox", "disk",        "4G",     size,     AT(settings.size.disk_mib), 64, 4 << 20},
    {"sandbox", "heartbeat",   "10s",    duration, AT(settings.heartbeat_ms), 100},
    {"sandbox", "keep_failed", "1h",     duration, AT(settings.keep_failed_ms)},
    {"sandbox", "disk_bandwidth", "0",   size,     AT(settings.vmm.disk_mib_per_s), 0, 1 << 20},
    {"sandbox", "disk_iops",      "0",   count,    AT(settings.vmm.disk_iops), 0, 100000000},

    {"network", "resolver",       "auto", servers, AT(settings.network.resolver)},
    {"network", "upstream_ca",    "",     text,    AT(settings.network.upstream_ca)},
    {"network", "upstream_proxy", "",     text,    AT(settings.network.upstream_proxy)},
    {"network", "open_ranges",    "",     ranges,  AT(settings.network.opened), 0, 32},
    {"network", "flows",          "256",  count,   AT(settings.network.flows), 1, 16384},
    {"network", "lookups",        "100",  count,   AT(settings.network.lookups_per_s), 1, 100000},
    {"network", "bandwidth",      "0",    size,    AT(settings.network.mib_per_s), 0, 1 << 20},
    {"network", "pins",           "512",  count,   AT(settings.network.pins), 1, SLOT_PINS_MAX},

    {"pool", "size",      "2",  count, AT(settings.pool_size), 0, 1024},
    {"pool", "memory",    "8G", size,  AT(settings.pool_memory_mib)},
    {"pool", "templates", "16", count, AT(settings.templates), 1, 1024},

    {"capacity", "sandboxes",         "1024", count, AT(settings.capacity.sandboxes), 1, SANDBOXES_MAX},
    {"capacity", "memory",            "0",    size,  AT(settings.capacity.memory_mib)},
    {"capacity", "cpu_overcommit",    "128",  ratio, AT(settings.capacity.cpu_overcommit)},
    {"capacity", "memory_overcommit", "2",    ratio, AT(settings.capacity.memory_overcommit)},
    {"capacity", "disk_overcommit",   "20",   ratio, AT(settings.capacity.disk_overcommit)},
    {"capacity", "memory_reserve",    "256M", size,  AT(settings.capacity.memory_reserve_mib)},
    {"capacity", "disk_reserve",      "1G",   size,  AT(settings.capacity.disk_reserve_mib)},

    {"images", "size",    "32G",     size,  AT(settings.images.size_mib), 1, 1 << 20},
    {"images", "entries", "2000000", count, AT(settings.images.entries), 1, 100000000},
    {"images", "imports", "4",       count, AT(settings.images.at_once), 1, 64},

    {"archives", "trusted_keys", "auto", text,  AT(settings.archives.trusted_keys)},
    {"archives", "transfers",    "8",    count, AT(settings.archives.at_once), 1, 64},

    {"secrets", "storage",  "disk", storage, AT(settings.secrets.memory_only)},
    {"secrets", "key_file", "auto", text,    AT(settings.secrets.key_file)},

    {"audit", "history",        "128M",        size,     AT(settings.audit.history_mib), 1, 1 << 20},
    {"audit", "file",           "audit.jsonl", file,     AT(settings.audit.file)},
    {"audit", "file_size",      "64M",         size,     AT(settings.audit.file_mib), 1, 1 << 20},
    {"audit", "files",          "8",           count,    AT(settings.audit.files), 1, 10000},
    {"audit", "usage_interval", "5m",          duration, AT(settings.audit.usage_interval_ms), 100},
};
/* clang-format on */

#define each_option(option)                                                                        \
    for (const struct option *option = options; option < options + ARRAY_SIZE(options); option++)

void config_init(struct config *config)
{
    struct error err;

    *config = (struct config){.settings.tenancy = tenancy_new()};
    each_option (option) {
        if (option->parse(option, option->fallback, (char *)config + option->offset, &err) < 0)
            abort();
    }
}

void config_fini(struct config *config)
{
    each_option (option) {
        if (option->parse == text || option->parse == file || option->parse == image ||
            option->parse == servers)
            free(*(char **)((char *)config + option->offset));
    }
    free((void *)config->settings.network.opened.items);
    tenancy_free(config->settings.tenancy);
}

static int unknown_key(const char *section, const char *key, struct error *err)
{
    auto_buf struct buf keys = {0};

    each_option (option) {
        if (strcasecmp(option->section, section) == 0)
            buf_printf(&keys, "%s%s", keys.size ? ", " : "", option->key);
    }
    if (keys.size > 0)
        return refuse(err, "[%s] has no key '%s'; it has %s", section, key, buf_text(&keys));
    each_option (option) {
        if (option == options || !text_equal(option[-1].section, option->section))
            buf_printf(&keys, "%s[%s]", keys.size ? ", " : "", option->section);
    }
    return refuse(err, "'%s' is under [%s], not one of %s", key, section, buf_text(&keys));
}

int config_set(struct config *config, const char *section, const char *key, const char *value,
               struct error *err)
{
    if (tenancy_has_section(section))
        return tenancy_set(config->settings.tenancy, section, key, value, err);
    each_option (option) {
        if (strcasecmp(option->section, section) != 0 || strcasecmp(option->key, key) != 0)
            continue;
        if (option->parse(option, value, (char *)config + option->offset, err) < 0)
            return error_wrap(err, "%s.%s", option->section, option->key);
        return 0;
    }
    return unknown_key(section, key, err);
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

/* The file. */

struct reading {
    struct config *config;
    FILE *file;
    int line, failed_line;
    struct error *err;
};

/* inih takes an indented line for more of the last value, and a long one for two. */
static char *next_line(char *line, int capacity, void *arg)
{
    struct reading *reading = arg;
    auto_free char *whole = NULL;
    ssize_t length = reading->failed_line ? -1 : getline(&whole, &(size_t){0}, reading->file);
    const char *start;

    if (length < 0)
        return NULL;
    reading->line++;
    /* A no-break space comes with text that was copied from a web page. */
    for (char *space = whole; (space = strstr(space, "\u00a0"));)
        memset(space, ' ', strlen("\u00a0"));
    start = whole + strspn(whole, " \t");
    if (memchr(whole, '\0', (size_t)length))
        (void)refuse(reading->err, "this is not text; save the file as UTF-8");
    else if (strcspn(whole, "\r") + 2 < (size_t)length)
        (void)refuse(reading->err, "lines end with a carriage return alone; use LF or CRLF");
    else if (snprintf(line, (size_t)capacity, "%s", start) >= capacity && !strchr("#;", *start))
        (void)refuse(reading->err, "the line is over %d bytes long", capacity - 2);
    else
        return line;
    reading->failed_line = reading->line;
    return NULL;
}

/* Takes off a trailing "# comment", and quotes. */
static char *bare_value(const char *value)
{
    const char *close = value[0] == '"' || value[0] == '\'' ? strchr(value + 1, value[0]) : NULL;
    size_t length = (size_t)((close ?: value) - value);

    while (value[length] &&
           !(value[length] == '#' && (!length || strchr(" \t", value[length - 1]))))
        length++;
    while (length > 0 && strchr(" \t", value[length - 1]))
        length--;
    if (close && close == value + length - 1)
        return mem_printf("%.*s", (int)length - 2, value + 1);
    return mem_printf("%.*s", (int)length, value);
}

static int on_pair(void *arg, const char *section, const char *key, const char *value)
{
    struct reading *reading = arg;
    auto_free char *bare = bare_value(value);

    if (config_set(reading->config, section, key, bare, reading->err) < 0)
        reading->failed_line = reading->line;
    return !reading->failed_line;
}

int config_read(struct config *config, const char *path, struct error *err)
{
    struct reading reading = {config, fopen(path, "re"), .err = err};
    bool unreadable;
    int line;

    if (!reading.file)
        return error_path(err, "cannot open %s", path);
    line = ini_parse_stream(next_line, &reading, on_pair, &reading) ?: reading.failed_line;
    unreadable = ferror(reading.file);
    fclose(reading.file);
    if (unreadable)
        return error_path(err, "cannot read %s", path);
    if (line != reading.failed_line)
        (void)refuse(err, "expected '[section]' or 'key = value'");
    return line ? error_wrap(err, "%s:%d", path, line) : 0;
}
