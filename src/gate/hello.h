/* The first messages of TLS, as far as they say which host is meant. Nothing here does I/O. */
#pragma once

#include "policy/name.h"

#include <stdint.h>

#define HELLO_MAX (32 * KiB) /* with its records' headers */
#define HELLO_RECORD_HEADER 5
#define HELLO_ANSWER_SIZE 43 /* a ServerHello, to the end of its random number */

/* A record with a fatal `access_denied`, which every version of TLS understands. */
#define HELLO_REFUSAL "\x15\x03\x03\x00\x02\x02\x31"

enum hello_status { HELLO_PARTIAL, HELLO_WHOLE, HELLO_BROKEN, HELLO_NOT_TLS };

struct hello {
    size_t size;           /* of its records */
    char given[NAME_SIZE]; /* the SNI as it was sent, or its start; for reports */
    char name[NAME_SIZE];  /* canonical; empty if there is no SNI, or it is not a name */
};

/* Sets OpenSSL up. The first hello_parse() does so otherwise. */
void hello_prepare(void);

/* Reads the ClientHello at the front of `data`, which may go on beyond it. */
enum hello_status hello_parse(const uint8_t *data, size_t size, struct hello *hello);

/* Whether the server's first bytes are a HelloRetryRequest. */
bool hello_is_retry(const uint8_t answer[HELLO_ANSWER_SIZE]);

/*
 * The size of the record with this header, if it is one that may come between a HelloRetryRequest
 * and the second ClientHello: a ChangeCipherSpec, or early data. Otherwise 0.
 */
size_t hello_interlude_size(const uint8_t header[HELLO_RECORD_HEADER]);
