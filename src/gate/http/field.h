/* What the name of a header field means to a proxy. */
#pragma once

#include "gate/http/head.h"

enum field_kind field_classify(const char *name, size_t size);

bool field_name_is_valid(const char *name, size_t size);
bool field_value_is_valid(const char *value, size_t size);
