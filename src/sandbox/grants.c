#include "sandbox/grants.h"

#include "rpc/value.h"
#include "sandbox/sandbox.h"

void grants_apply(struct sandbox *sandbox, const struct stored_grant_list *grants)
{
    auto_value struct stored_grant_list *old = sandbox->grants;

    sandbox->grants = grants_rebind(grants, &sandbox->host->vault, sandbox->info->tenant);
    grants_mark(sandbox->grants, sandbox->policy);
    if (sandbox->egress)
        egress_set_grants(sandbox->egress, sandbox->grants);
}

void grants_announce(const struct sandbox *sandbox, const char *caller)
{
    auto_buf struct buf text = {0};

    each_grant (grant, sandbox->grants)
        buf_printf(&text, "%s%s:%s", text.size ? EVENT_LIST_SEPARATOR : "", grant->secret,
                   grant->env);
    events_emit(&sandbox->host->events, "grant.changed",
                ((struct actor){sandbox->info->tenant, caller}), sandbox->info->id, "secrets",
                buf_text(&text));
}

static struct hutch_strings add_lines(struct hutch_strings first, struct buf *lines,
                                      struct buf *scratch)
{
    size_t count = first.count;
    const char **items;
    char *text;

    for (size_t i = 0; i < lines->size; i++)
        count += lines->data[i] == '\n';
    items = (const char **)buf_reserve(scratch, count * sizeof *items + lines->size + 1);
    text = memcpy((void *)(items + count), buf_text(lines), lines->size + 1);
    for (size_t i = 0; i < count; i++)
        items[i] = i < first.count ? first.items[i] : strsep(&text, "\n");
    return (struct hutch_strings){count ? items : NULL, count};
}

struct hutch_strings grants_describe(const struct sandbox *sandbox, struct buf *scratch)
{
    auto_buf struct buf lines = {0};

    each_grant (grant, sandbox->grants)
        buf_printf(&lines, "%s:%s\n", grant->secret, grant->env);
    return add_lines((struct hutch_strings){0}, &lines, scratch);
}

void grants_extend_env(const struct sandbox *sandbox, struct hutch_pairs *env, struct buf *scratch)
{
    /* Of two equal names, the later wins. */
    each_grant (grant, sandbox->grants)
        buf_append(scratch, &(struct hutch_pair){grant->env, grant->placeholder},
                   sizeof(struct hutch_pair));
    buf_append(scratch, env->items, env->count * sizeof *env->items);
    *env = (struct hutch_pairs){(void *)scratch->data, scratch->size / sizeof *env->items};
}

struct hutch_strings grants_warnings(const struct sandbox *sandbox, struct hutch_strings first,
                                     struct buf *scratch)
{
    auto_buf struct buf lines = {0};

    grants_warn(sandbox->grants, sandbox->policy, &sandbox->host->vault, sandbox->info->tenant,
                &lines);
    return add_lines(first, &lines, scratch);
}
