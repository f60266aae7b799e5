/* The members of a JSON object as one table. No member is passed over in silence. */
#pragma once

#include "gateway/errand.h"

enum field_kind {
    FIELD_TEXT,    /* const char *; an empty one counts as absent */
    FIELD_SWITCH,  /* bool */
    FIELD_COUNT,   /* uint32_t */
    FIELD_OBJECT,  /* json_t * */
    FIELD_STRINGS, /* struct hutch_strings */
    FIELD_PAIRS,   /* struct hutch_pairs */

    /* What hutch lacks. It may be given only as these say, which asks for nothing. */
    FIELD_ONLY_EMPTY,
    FIELD_ONLY_TRUE,
};

struct field {
    const char *name;
    enum field_kind kind;
    void *to; /* is left alone if the member is absent or null */
    bool required;
};

/* `object` may be NULL. What is stored lasts as long as it and the errand. May refuse. */
#define fields_read(errand, object, ...)                                                           \
    fields_read_table(errand, object, (const struct field[]){__VA_ARGS__, {0}})

bool fields_read_table(struct errand *errand, json_t *object, const struct field *fields);

/* For a message that has no members. */
bool fields_read_none(struct errand *errand, json_t *object);

/* Refuses a query that has any parameter but these. */
#define fields_check_query(errand, ...)                                                            \
    fields_check_query_table(errand, (const char *const[]){__VA_ARGS__, NULL})

bool fields_check_query_table(struct errand *errand, const char *const *keys);
