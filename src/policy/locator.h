/* [SCHEME://]HOST[:PORT][/PATH], as people write it in rules and in questions about them. */
#pragma once

#include "base/error.h"

#include <stdbool.h>
#include <stdint.h>

#define PORT_HTTP 80
#define PORT_HTTPS 443

enum scheme { SCHEME_NONE, SCHEME_HTTP, SCHEME_HTTPS, SCHEME_TLS, SCHEME_TCP, SCHEME_UDP };

struct locator {
    enum scheme scheme;
    const char *host; /* unchecked; an IPv6 address has lost its brackets */
    bool numeric;     /* the host is meant as an address, or as a range with its "/BITS" */
    uint16_t port;    /* 0 if none is given */
    const char *path; /* from the first '/', '?' or '#' on; empty if there is none */
    char *storage;
};

/* Call locator_fini() even if it fails. */
int locator_parse(struct locator *locator, const char *text, struct error *err);
void locator_fini(struct locator *locator);

/* With its "://"; empty for SCHEME_NONE. */
const char *scheme_text(enum scheme scheme);

/* 0 if it has no usual one. */
uint16_t scheme_port(enum scheme scheme);

/* A copy without the blanks, seen and unseen, that pasting leaves at the ends. Use free(). */
char *locator_trim(const char *text);

/* Puts "WHAT 'TEXT': " in front of the message, with the text escaped and cut short. Returns -1. */
int locator_blame(struct error *err, const char *what, const char *text);
