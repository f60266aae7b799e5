#include "gateway/fields.h"

#include "base/mem.h"
#include "base/text.h"

static bool refuse_as_lacking(struct errand *errand, const char *name)
{
    return errand_refuse(errand, FAULT_LACKING, "hutch does not have the option '%.64s'", name);
}

static bool take_strings(struct errand *errand, const json_t *list, struct hutch_strings *to)
{
    const char **items =
        errand_keep(errand, mem_resize(NULL, json_array_size(list), sizeof *items));

    *to = (struct hutch_strings){items, json_array_size(list)};
    for (size_t i = 0; i < to->count; i++) {
        items[i] = json_string_value(json_array_get(list, i));
        if (!items[i])
            return false;
    }
    return true;
}

static bool take_pairs(struct errand *errand, json_t *object, struct hutch_pairs *to)
{
    struct hutch_pair *items =
        errand_keep(errand, mem_resize(NULL, json_object_size(object), sizeof *items));
    const char *key;
    json_t *value;

    *to = (struct hutch_pairs){items, 0};
    json_object_foreach (object, key, value) {
        if (!json_is_string(value))
            return false;
        items[to->count++] = (struct hutch_pair){key, json_string_value(value)};
    }
    return true;
}

static bool is_empty(const json_t *value)
{
    return !json_is_true(value) && !json_is_number(value) && json_string_length(value) == 0 &&
           json_array_size(value) == 0 && json_object_size(value) == 0;
}

/* Returns NULL, or what the value should have been. */
static const char *take(struct errand *errand, const struct field *field, json_t *value)
{
    double number = json_number_value(value);

    switch (field->kind) {
    case FIELD_TEXT:
        if (json_string_length(value) > 0)
            *(const char **)field->to = json_string_value(value);
        return json_is_string(value) ? NULL : "a string";
    case FIELD_SWITCH:
        *(bool *)field->to = json_is_true(value);
        return json_is_boolean(value) ? NULL : "true or false";
    case FIELD_COUNT:
        if (!json_is_number(value) || number < 0 || number > UINT32_MAX ||
            (*(uint32_t *)field->to = (uint32_t)number) != number)
            return "a whole number from 0 to 4294967295";
        return NULL;
    case FIELD_OBJECT:
        *(json_t **)field->to = value;
        return json_is_object(value) ? NULL : "an object";
    case FIELD_STRINGS:
        return json_is_array(value) && take_strings(errand, value, field->to) ? NULL
                                                                              : "a list of strings";
    case FIELD_PAIRS:
        return json_is_object(value) && take_pairs(errand, value, field->to)
                   ? NULL
                   : "an object whose values are strings";
    default:
        return NULL;
    }
}

static bool read_member(struct errand *errand, const struct field *field, const char *name,
                        json_t *value)
{
    const char *expected;

    while (field->name && !text_equal(field->name, name))
        field++;
    if (!field->name || (field->kind == FIELD_ONLY_EMPTY && !is_empty(value)) ||
        (field->kind == FIELD_ONLY_TRUE && !json_is_true(value)))
        return refuse_as_lacking(errand, name);
    expected = take(errand, field, value);
    return !expected || errand_refuse(errand, FAULT_INVALID, "'%s' must be %s", name, expected);
}

bool fields_read_table(struct errand *errand, json_t *object, const struct field *fields)
{
    const char *name;
    json_t *value;

    if (object && !json_is_object(object))
        return errand_refuse(errand, FAULT_INVALID, "the message must be an object");
    json_object_foreach (object, name, value) {
        if (!json_is_null(value) && !read_member(errand, fields, name, value))
            return false;
    }
    for (; fields->name; fields++) {
        value = json_object_get(object, fields->name);
        if (fields->required &&
            (!value || json_is_null(value) || (fields->kind == FIELD_TEXT && is_empty(value))))
            return errand_refuse(errand, FAULT_INVALID, "'%s' is missing", fields->name);
    }
    return true;
}

bool fields_read_none(struct errand *errand, json_t *object)
{
    return fields_read_table(errand, object, &(struct field){0});
}

bool fields_check_query_table(struct errand *errand, const char *const *keys)
{
    for (size_t i = 0; i < errand->query.count; i++) {
        const char *const *key = keys;

        while (*key && !text_equal(*key, errand->query.items[i].key))
            key++;
        if (!*key)
            return refuse_as_lacking(errand, errand->query.items[i].key);
    }
    return true;
}
