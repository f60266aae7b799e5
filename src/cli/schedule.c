#include "cli/schedule.h"

#include "base/mem.h"
#include "base/text.h"
#include "base/units.h"
#include "rpc/encode.h"
#include "rpc/schema.h"

#include <inttypes.h>

#define TIERS_MAX 4
#define KEEP_MAX 100
#define NONE "none"

#define refuse(err, ...) error_set(err, HUTCH_ERR_INVALID_ARGUMENT, __VA_ARGS__)

/* Calls `parse` with each item between commas, which it may change. */
static int parse_items(const char *text, int (*parse)(char *item, void *to, struct error *err),
                       void *to, struct error *err)
{
    auto_free char *copy = mem_strdup(text);

    if (text_equal(text, NONE))
        return 0;
    for (char *rest = copy; rest;) {
        if (parse(strsep(&rest, ","), to, err) < 0)
            return -1;
    }
    return 0;
}

int flag_expiry(const char *text, void *to, struct error *err)
{
    return flags_choose(&rpc_enum_expiry, text, to, err);
}

static int parse_stage(char *item, void *to, struct error *err)
{
    struct hutch_idle *idle = to;
    const char *stage = strchr(item, '=') ? strsep(&item, "=") : "pause";
    uint64_t *ms = text_equal(stage, "pause")     ? &idle->pause_ms
                   : text_equal(stage, "suspend") ? &idle->suspend_ms
                   : text_equal(stage, "delete")  ? &idle->delete_ms
                                                  : NULL;

    if (!ms)
        return refuse(err, "'%s' is not one of pause, suspend, delete", stage);
    return *ms ? refuse(err, "%s has two times", stage) : flag_ms(item, ms, err);
}

int flag_idle(const char *text, void *to, struct error *err)
{
    static struct hutch_idle idle;

    *(const struct hutch_idle **)to = &idle;
    return parse_items(text, parse_stage, &idle, err);
}

struct tiers {
    const struct hutch_tier **items;
    size_t count;
};

static int parse_tier(char *item, void *to, struct error *err)
{
    static struct hutch_tier all[TIERS_MAX];
    struct tiers *tiers = to;
    struct hutch_tier *tier = &all[tiers->count];
    const char *every = strsep(&item, ":");
    uint64_t keep;

    if (!item)
        return refuse(err, "'%s' is not EVERY:KEEP, such as 1m:10", every);
    if (tiers->count == TIERS_MAX)
        return refuse(err, "there can be %d tiers", TIERS_MAX);
    if (flag_ms(every, &tier->every_ms, err) < 0 || units_count(item, 1, KEEP_MAX, &keep, err) < 0)
        return -1;
    tier->keep = (uint32_t)keep;
    tiers->items[tiers->count++] = tier;
    return 0;
}

int flag_tiers(const char *text, void *to, struct error *err)
{
    static const struct hutch_tier *items[TIERS_MAX];
    static struct tiers tiers = {items};

    if (parse_items(text, parse_tier, &tiers, err) < 0)
        return -1;
    /* Each list of the schema has a type of its own, and all have this shape. */
    memcpy(to, &tiers, sizeof tiers);
    return 0;
}

/* Exactly, in the largest unit that can. */
static void spell_ms(struct buf *out, uint64_t ms)
{
    static const struct {
        const char *name;
        uint64_t ms;
    } units[] = {{"d", 86400000}, {"h", 3600000}, {"m", 60000}, {"s", 1000}, {"ms", 1}};
    size_t unit = 0;

    while (ms % units[unit].ms)
        unit++;
    buf_printf(out, "%" PRIu64 "%s", ms / units[unit].ms, units[unit].name);
}

static void spell_stage(struct buf *out, const char *stage, uint64_t ms)
{
    if (!ms)
        return;
    buf_printf(out, "%s%s=", out->size ? "," : "", stage);
    spell_ms(out, ms);
}

static void add_if_any(struct table *table, const char *heading, struct buf *text)
{
    if (text->size)
        table_add_all(table, heading, buf_text(text));
}

void schedule_add_rows(struct table *table, const struct hutch_sandbox *sandbox)
{
    auto_buf struct buf ttl = {0}, idle = {0}, tiers = {0};

    if (sandbox->ttl_ms) {
        spell_ms(&ttl, sandbox->ttl_ms);
        buf_printf(&ttl, ", then %s",
                   rpc_enum_name(&rpc_enum_expiry, sandbox->on_expiry ?: HUTCH_EXPIRY_DESTROY));
    }
    if (sandbox->idle) {
        spell_stage(&idle, "pause", sandbox->idle->pause_ms);
        spell_stage(&idle, "suspend", sandbox->idle->suspend_ms);
        spell_stage(&idle, "delete", sandbox->idle->delete_ms);
    }
    for (size_t i = 0; i < sandbox->checkpoints.count; i++) {
        buf_printf(&tiers, "%s", i ? "," : "");
        spell_ms(&tiers, sandbox->checkpoints.items[i]->every_ms);
        buf_printf(&tiers, ":%u", sandbox->checkpoints.items[i]->keep);
    }
    add_if_any(table, "time to live:", &ttl);
    add_if_any(table, "idle:", &idle);
    add_if_any(table, "checkpoints:", &tiers);
}
