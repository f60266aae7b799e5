#include "gate/http/head.h"

#include "base/mem.h"
#include "gate/http/field.h"

#include <string.h>

/* Room for most heads, so that they are allocated once. */
#define TEXT_USUAL 1000
#define FIELDS_USUAL 16

#define LENGTH_DIGITS_MAX 18 /* fits an int64_t */

void head_fini(struct head *head)
{
    buf_fini(&head->text);
    free(head->fields);
    *head = (struct head){0};
}

void head_move(struct head *to, struct head *from)
{
    head_fini(to);
    *to = *from;
    *from = (struct head){0};
}

void head_extend(struct head *head, struct span *span, const void *text, size_t size)
{
    uint8_t *end;

    if (size == 0)
        return;
    if (span->size == 0)
        span->at = (uint32_t)head->text.size;
    else
        head->text.size = span->at + span->size;

    end = buf_reserve(&head->text, head->text.base ? size + 1 : MAX(size + 1, TEXT_USUAL));
    memcpy(end, text, size);
    end[size] = '\0';
    head->text.size += size + 1;
    span->size += (uint32_t)size;
}

struct span head_store(struct head *head, const void *text, size_t size)
{
    struct span span = {0};

    head_extend(head, &span, text, size);
    return span;
}

static bool is_blank(int c)
{
    return c == ' ' || c == '\t';
}

void head_add_stored(struct head *head, struct span name, struct span value)
{
    if (head->count == HEAD_FIELDS_MAX) {
        head_reject(head, 431, "it has too many header fields");
        return;
    }
    if (head->count == head->capacity) {
        head->capacity = MAX(2 * head->capacity, FIELDS_USUAL);
        head->fields = mem_resize(head->fields, head->capacity, sizeof(*head->fields));
    }
    for (; value.size > 0 && is_blank(head->text.data[value.at]); value.size--)
        value.at++;
    while (value.size > 0 && is_blank(head->text.data[value.at + value.size - 1]))
        head->text.data[value.at + --value.size] = '\0';
    head->fields[head->count++] =
        (struct field){name, value, field_classify(head_text(head, name), name.size)};
}

void head_add(struct head *head, const char *name, const char *value)
{
    struct span stored = head_store(head, name, strlen(name));

    head_add_stored(head, stored, head_store(head, value, strlen(value)));
}

void head_set(struct head *head, struct field *field, const char *value)
{
    field->value = head_store(head, value, strlen(value));
}

struct field *head_find(const struct head *head, unsigned kinds)
{
    head_each (field, head)
        if (field->kind & kinds)
            return field;
    return NULL;
}

size_t head_count(const struct head *head, unsigned kinds)
{
    size_t count = 0;

    head_each (field, head)
        count += (field->kind & kinds) != 0;
    return count;
}

void head_strip(struct head *head, unsigned kinds)
{
    size_t kept = 0;

    head_each (field, head)
        if (!(field->kind & kinds))
            head->fields[kept++] = *field;
    head->count = kept;
}

static bool list_has(const char *list, const char *token)
{
    size_t wanted = strlen(token);

    while (*(list += strspn(list, ", \t"))) {
        size_t size = strcspn(list, ", \t");

        if (size == wanted && strncasecmp(list, token, size) == 0)
            return true;
        list += size;
    }
    return false;
}

bool head_lists(const struct head *head, unsigned kinds, const char *token)
{
    head_each (field, head)
        if ((field->kind & kinds) && list_has(head_text(head, field->value), token))
            return true;
    return false;
}

bool head_reject(struct head *head, unsigned status, const char *reason)
{
    if (!head->fault) {
        head->fault = reason;
        head->fault_status = status;
    }
    return false;
}

static bool check_length(struct head *head, struct span *value)
{
    const char *digits = head_text(head, *value);

    if (value->size == 0 || value->size > LENGTH_DIGITS_MAX ||
        strspn(digits, "0123456789") != value->size)
        return head_reject(head, 400, "its Content-Length is not a plain number");
    head->length = strtoll(digits, NULL, 10);

    /* To some, a leading zero means octal. */
    for (; value->size > 1 && *digits == '0'; digits++)
        *value = (struct span){value->at + 1, value->size - 1};
    return true;
}

bool head_check(struct head *head)
{
    struct field *framing = head_find(head, FIELD_LENGTH | FIELD_CODING);

    head->length = -1;
    if (head->fault)
        return false;
    head_each (field, head) {
        if (!field_name_is_valid(head_text(head, field->name), field->name.size) ||
            !field_value_is_valid(head_text(head, field->value), field->value.size))
            return head_reject(head, 400, "a header field has a forbidden character");
    }
    if (!framing)
        return true;
    if (head_count(head, FIELD_LENGTH | FIELD_CODING) > 1)
        return head_reject(head, 400, "it says more than once where its body ends");
    if (framing->kind == FIELD_LENGTH)
        return check_length(head, &framing->value);
    if (strcasecmp(head_text(head, framing->value), "chunked") != 0)
        return head_reject(head, 501, "its Transfer-Encoding is not just chunked");
    return true;
}
