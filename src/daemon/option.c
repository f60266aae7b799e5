#include "daemon/option.h"

#include "base/mem.h"
#include "base/text.h"
#include "base/units.h"
#include "daemon/config.h"
#include "image/reference.h"
#include "rpc/schema.h"

#include <inttypes.h>

#define refuse(err, ...) error_set(err, HUTCH_ERR_INVALID_ARGUMENT, __VA_ARGS__)

/* An empty value, or "auto", leaves the choice to the daemon, unless `min` forbids that. */
static int parse_text(const struct option *option, const char *value, void *at, struct error *err)
{
    bool unset = !value[0] || text_equal(value, "auto");

    if (unset && option->min)
        return refuse(err, "a value is needed");
    free(*(char **)at);
    *(char **)at = unset ? NULL : mem_strdup(value);
    return 0;
}

static int parse_image(const struct option *option, const char *value, void *at, struct error *err)
{
    struct reference reference;

    return reference_parse(value, &reference, err) ?: parse_text(option, value, at, err);
}

static const char *unless_none(const char *value)
{
    return strcasecmp(value, "none") == 0 ? "" : value;
}

static int parse_optional(const struct option *option, const char *value, void *at,
                          struct error *err)
{
    if (text_equal(value, "auto"))
        value = option->fallback;
    return parse_text(option, unless_none(value), at, err);
}

static int parse_count(const struct option *option, const char *value, void *at, struct error *err)
{
    uint64_t number;

    if (units_count(value, option->min, option->max, &number, err) < 0)
        return -1;
    *(uint32_t *)at = (uint32_t)number;
    return 0;
}

static int parse_size(const struct option *option, const char *value, void *at, struct error *err)
{
    uint32_t *mib = at;

    if (units_mib(value, mib, err) < 0)
        return -1;
    if (*mib < option->min || (option->max && *mib > option->max))
        return refuse(err, "'%s' is not from %" PRIu64 " to %" PRIu64 " MiB", value, option->min,
                      option->max);
    return 0;
}

static int parse_duration(const struct option *option, const char *value, void *at,
                          struct error *err)
{
    if (units_ms(value, at, err) < 0)
        return -1;
    if (*(uint64_t *)at < option->min)
        return refuse(err, "'%s' is under %" PRIu64 " ms", value, option->min);
    return 0;
}

static int parse_ratio(const struct option *option, const char *value, void *at, struct error *err)
{
    return units_ratio(value, at, err);
}

static int parse_level(const struct option *option, const char *value, void *at, struct error *err)
{
    return log_parse_level(value, at, err);
}

static int parse_fate(const struct option *option, const char *value, void *at, struct error *err)
{
    *(bool *)at = strcasecmp(value, "keep") == 0;
    if (!*(bool *)at && strcasecmp(value, "destroy") != 0)
        return refuse(err, "'%s' is not keep or destroy", value);
    return 0;
}

static int parse_storage(const struct option *option, const char *value, void *at,
                         struct error *err)
{
    *(bool *)at = strcasecmp(value, "memory") == 0;
    if (!*(bool *)at && strcasecmp(value, "disk") != 0)
        return refuse(err, "'%s' is not disk or memory", value);
    return 0;
}

static int parse_isolation(const struct option *option, const char *value, void *at,
                           struct error *err)
{
    for (unsigned i = 0; i < rpc_enum_isolation.count; i++) {
        if (strcasecmp(value, i ? rpc_enum_isolation.names[i] : "auto") == 0) {
            *(enum hutch_isolation *)at = i;
            return 0;
        }
    }
    return refuse(err, "'%s' is not auto, hardware or emulated", value);
}

static int parse_group(const struct option *option, const char *value, void *at, struct error *err)
{
    return groups_parse(&(*(struct tenancy **)at)->socket_group, unless_none(value), err);
}

/* The next item of a list with commas or spaces in it, or NULL. */
static char *next_item(char **rest)
{
    return strtok_r(NULL, ", \t", rest);
}

/* ADDRESS, IPV4:PORT or [IPV6]:PORT. `*port` is left alone if the text has none. */
static int split_endpoint(char *text, struct address *address, uint64_t *port, struct error *err)
{
    char *colon = strrchr(text, ':');

    if (colon && !address_parse(text, address) && !strchr(colon, ']')) {
        if (units_count(colon + 1, 1, 65535, port, err) < 0)
            return -1;
        *colon = '\0';
    }
    if (!address_parse(strtok_r(text, "[]", &colon) ?: "", address))
        return refuse(err, "'%s' is not an IP address", text);
    return 0;
}

/* Writes it out as c-ares takes it. */
static int add_server(struct buf *list, char *server, struct error *err)
{
    struct address address;
    uint64_t port = 53;

    if (split_endpoint(server, &address, &port, err) < 0)
        return -1;
    buf_printf(list, address_is_ipv4(&address) ? "%s%s:%u" : "%s[%s]:%u", list->size ? "," : "",
               address_text(&address), (unsigned)port);
    return 0;
}

static int parse_endpoint(const struct option *option, const char *value, void *at,
                          struct error *err)
{
    auto_free char *copy = mem_strdup(value);
    struct address address = {0};
    uint64_t port = 0;

    if (unless_none(value)[0] && (split_endpoint(copy, &address, &port, err) < 0 || port == 0))
        return refuse(err, "'%s' is not an address and a port, such as 127.0.0.1:9464", value);
    *(struct endpoint *)at = (struct endpoint){address, (uint32_t)port};
    return 0;
}

static int parse_servers(const struct option *option, const char *value, void *at,
                         struct error *err)
{
    auto_free char *copy = mem_strdup(text_equal(value, "auto") ? "" : value);
    auto_buf struct buf list = {0};

    for (char *rest = copy, *item; (item = next_item(&rest));) {
        if (add_server(&list, item, err) < 0)
            return -1;
    }
    return parse_text(option, buf_text(&list), at, err);
}

static int parse_ranges(const struct option *option, const char *value, void *at, struct error *err)
{
    auto_free char *copy = mem_strdup(unless_none(value));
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

static bool same_text(const void *a, const void *b)
{
    return text_equal(*(char *const *)a, *(char *const *)b);
}

static bool same_ranges(const void *a, const void *b)
{
    const struct ranges *ours = a, *theirs = b;

    for (size_t i = 0; i < MIN(ours->count, theirs->count); i++) {
        if (!text_equal(range_text(&ours->items[i]), range_text(&theirs->items[i])))
            return false;
    }
    return ours->count == theirs->count;
}

const struct option_kind option_text = {parse_text, sizeof(char *), same_text},
                         option_image = {parse_image, sizeof(char *), same_text},
                         option_optional = {parse_optional, sizeof(char *), same_text},
                         option_servers = {parse_servers, sizeof(char *), same_text},
                         option_ranges = {parse_ranges, sizeof(struct ranges), same_ranges},
                         option_endpoint = {parse_endpoint, sizeof(struct endpoint)},
                         option_group = {parse_group},
                         option_count = {parse_count, sizeof(uint32_t)},
                         option_size = {parse_size, sizeof(uint32_t)},
                         option_duration = {parse_duration, sizeof(uint64_t)},
                         option_ratio = {parse_ratio, sizeof(double)},
                         option_level = {parse_level, sizeof(enum log_level)},
                         option_fate = {parse_fate, sizeof(bool)},
                         option_storage = {parse_storage, sizeof(bool)},
                         option_isolation = {parse_isolation, sizeof(enum hutch_isolation)};
