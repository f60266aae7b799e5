/* Where a policy's rules may not do what their author meant. */
#pragma once

#include "policy/policy.h"

#define WARNINGS_MAX 8
#define WARNING_SIZE 400

/* Fills `policy->warnings` with all that the rules alone give away. */
void warnings_find(struct policy *policy);
void warnings_free(struct policy *policy);

/* When there is no more room, the last one says so. */
void warnings_add(struct policy *policy, const char *format, ...) printf_like(2);

/* A rule's text, cut short enough for two to fit. It lives to the end of the enclosing block. */
#define WARNING_RULE_SIZE 100
#define warning_rule(rule) warning_quote(rule, (char[WARNING_RULE_SIZE]){0})
const char *warning_quote(const struct rule *rule, char text[WARNING_RULE_SIZE]);
