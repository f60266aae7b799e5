#include "gate/http/carry.h"

#include "base/mem.h"
#include "gate/inject.h"
#include "secret/binding.h"

#include <string.h>

struct loading {
    struct head *head;
    struct needles *needles;
    struct cargo cargo;
    uint32_t own_text; /* a value that starts beyond this holds a secret already */
};

static bool is_named(const struct head *head, const struct field *field, const char *name,
                     size_t size)
{
    return field->name.size == size && strncasecmp(head_text(head, field->name), name, size) == 0;
}

static void drop_fields(struct head *head, const char *name, size_t size)
{
    head_each (field, head) {
        if (is_named(head, field, name, size))
            field->kind = FIELD_HOP;
    }
    head_strip(head, FIELD_HOP);
}

static struct swap swap_of(const struct key *key)
{
    return (struct swap){key->secret->placeholder, key_value(key)};
}

static bool mentions(const char *text, const struct key *key)
{
    auto_buf struct buf discarded = {.wipes = true};

    return inject_header(text, swap_of(key), &discarded);
}

static void note(struct loading *loading, struct key *key, const char *text)
{
    const char *basic = inject_find_basic(text);
    struct cargo *cargo = &loading->cargo;

    if (basic && *basic)
        needles_add(loading->needles, basic, strlen(basic));
    for (size_t i = 0; i < cargo->count; i++) {
        if (cargo->keys[i] == key)
            return;
    }
    cargo->keys[cargo->count++] = key;
}

static void replace_in_header(struct loading *loading, struct key *key, const char *name)
{
    struct head *head = loading->head;
    auto_buf struct buf text = {.wipes = true};

    head_each (field, head) {
        if (is_named(head, field, name, strlen(name)) &&
            inject_header(head_text(head, field->value), swap_of(key), &text)) {
            head_set(head, field, buf_text(&text));
            note(loading, key, buf_text(&text));
            return;
        }
    }
}

static void replace_in_query(struct loading *loading, struct key *key, const char *name)
{
    struct head *head = loading->head;
    auto_buf struct buf target = {.wipes = true}, encoded = {.wipes = true};

    if (!inject_query(head_text(head, head->target), name, swap_of(key), &target))
        return;
    head->target = head_store(head, target.data, target.size);
    note(loading, key, "");

    /* A redirect to a login page encodes the whole target once more. */
    inject_percent_encode(key_value(key), &encoded);
    if (encoded.size > 0)
        needles_add_value(loading->needles, buf_text(&encoded));
}

static void replace_placeholders(struct loading *loading, struct key *key)
{
    const struct hutch_binding *binding = key->secret->binding;

    for (size_t i = 0; i < binding->in_headers.count; i++)
        replace_in_header(loading, key, binding->in_headers.items[i]);
    for (size_t i = 0; i < binding->in_query.count; i++)
        replace_in_query(loading, key, binding->in_query.items[i]);
}

/* With `if_asked`, only where the guest has put this key's placeholder in that header. */
static void set_header(struct loading *loading, struct key *key, bool if_asked)
{
    const char *template = key->secret->binding->header;
    auto_free char *name = template ? mem_check(strndup(template, strcspn(template, ":"))) : NULL;
    auto_buf struct buf text = {.wipes = true};
    struct head *head = loading->head;
    bool asked = false;

    if (!name)
        return;
    head_each (field, head) {
        if (!is_named(head, field, name, strlen(name)))
            continue;
        if (field->value.at >= loading->own_text)
            return;
        asked = asked || mentions(head_text(head, field->value), key);
    }
    if (if_asked && !asked)
        return;
    inject_template(template, key_value(key), &text);
    drop_fields(head, name, strlen(name));
    head_add(head, name, buf_text(&text));
    note(loading, key, buf_text(&text));
}

/* Nobody knows where a secret that was never set would go, so any sign of it counts. */
static void look_for_placeholder(struct loading *loading, struct key *key)
{
    const struct head *head = loading->head;
    bool found = mentions(head_text(head, head->target), key);

    head_each (field, head)
        found = found || mentions(head_text(head, field->value), key);
    if (found)
        note(loading, key, "");
}

static void ask_for_plain_reply(struct head *head)
{
    static const char *const unwanted[] = {
        "Accept-Encoding", "Connect-Accept-Encoding", "Grpc-Accept-Encoding",     "If-Range",
        "Range",           "Request-Range",           "Sec-WebSocket-Extensions",
    };

    for (size_t i = 0; i < ARRAY_SIZE(unwanted); i++)
        drop_fields(head, unwanted[i], strlen(unwanted[i]));
    /* Without the header, any encoding would be acceptable. */
    head_add(head, "Accept-Encoding", "identity");
}

struct cargo carry_secrets(struct head *head, const struct policy_request *request,
                           struct needles *needles)
{
    struct loading loading = {head, needles, .own_text = (uint32_t)head->text.size};
    struct cargo bound = {0};

    /* First, since `request` may point into the head. */
    each_key (key) {
        if (!key->rules)
            look_for_placeholder(&loading, key);
        else if (binding_covers(key->rules, request))
            bound.keys[bound.count++] = key;
    }

    head->text.wipes = true;
    for (size_t i = 0; i < bound.count; i++)
        replace_placeholders(&loading, bound.keys[i]);
    for (size_t i = 0; i < bound.count; i++)
        set_header(&loading, bound.keys[i], true);
    for (size_t i = 0; i < bound.count; i++)
        set_header(&loading, bound.keys[i], false);
    if (loading.cargo.count > 0)
        ask_for_plain_reply(head);
    return loading.cargo;
}
