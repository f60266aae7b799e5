/* What the unit tests share. Each test_SUBJECT.c defines SUBJECT_tests(), which main.c runs. */
#pragma once

#include "base/buf.h"
#include "base/error.h"

#include <ev.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stdio.h>
#include <string.h>

#include <cmocka.h>

/* clang-format off */
#ifdef HTTP_TESTS
#define SUBJECTS(X) X(http_h1) X(http_h2) X(http_pairs)
#else
#define SUBJECTS(X) \
    X(buf) X(map) X(text) X(units) X(error) X(log) X(fs) X(spawn) X(sock) X(workers) X(op) \
    X(frame) X(codec) X(peer) X(stream) X(vectors) X(link) X(handshake) X(events) \
    X(policy_address) X(policy_path) X(policy_rule) X(policy) X(ceiling) \
    X(filter) X(slot) X(channel) X(answer) X(authority) \
    X(bridge) X(conn) X(dns) X(route) X(gate_filter) \
    X(dockerfile) X(context) X(record) \
    X(grant) X(inject) X(mask) \
    X(retention) X(snapshot) X(vmm) X(vmm_save) X(firecracker) X(firecracker_host)
#endif
/* clang-format on */

#define DECLARE_SUBJECT(name) int name##_tests(void);
SUBJECTS(DECLARE_SUBJECT)

/* Unlike cmocka's own, it tells the analyzer that a failure does not return. */
#define require(condition) ((condition) ? (void)0 : (fail_with(#condition, __FILE__, __LINE__)))

/* For any call to fill; the next two macros look here. */
extern struct error failure;

#define assert_ok(call) ((call) >= 0 ? (void)0 : fail_with(failure.message, __FILE__, __LINE__))

#define assert_refused(call, expected_code, words)                                                 \
    do {                                                                                           \
        assert_int_equal(call, -1);                                                                \
        assert_contains(failure.message, words);                                                   \
        assert_int_equal(failure.code, expected_code);                                             \
    } while (0)

#define assert_contains(text, words)                                                               \
    (strstr(text, words) ? (void)0 : fail_with(text, __FILE__, __LINE__))

_Noreturn void fail_with(const char *text, const char *file, int line);

/* A test that runs inside an empty folder of its own. */
#define folder_test(test) cmocka_unit_test_setup_teardown(test, enter_folder, leave_folder)
int enter_folder(void **state);
int leave_folder(void **state);

/* A repeatable number below `bound`. */
size_t roll(uint64_t *seed, size_t bound);
