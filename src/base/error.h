/*
 * The error contract: a function that can fail returns 0 or -1, and on failure fills a
 * `struct error` that its caller owns. Callers add context on the way up; whoever stops the error
 * logs it or sends it, once. A message says what failed, on what, and what to do about it.
 *
 * Every function here returns -1, so that `return error_set(...)` is the whole failure path.
 */
#pragma once

#include "base/scope.h"

#include <hutch/codes.h>

#define ERROR_MESSAGE_MAX 512

struct error {
    enum hutch_code code;
    int errnum; /* 0 unless a system call failed */
    char message[ERROR_MESSAGE_MAX];
};

#define error_set(err, code, ...) (error_format(err, code, 0, __VA_ARGS__), -1)

/* A system call of our own failed: appends strerror(errno). It is not the caller's fault. */
#define error_sys(err, ...) (error_format(err, error_sys_code(errno), errno, __VA_ARGS__), -1)

/* The same for a call on a path that the caller chose: ENOENT becomes `not_found`, and so on. */
#define error_path(err, ...) (error_format(err, error_path_code(errno), errno, __VA_ARGS__), -1)

/* Puts "context: " in front of the message. */
#define error_wrap(err, ...) (error_prefix(err, __VA_ARGS__), -1)

void error_format(struct error *err, enum hutch_code code, int errnum, const char *format, ...)
    printf_like(4);
void error_prefix(struct error *err, const char *format, ...) printf_like(2);
enum hutch_code error_sys_code(int errnum) __attribute__((const));
enum hutch_code error_path_code(int errnum) __attribute__((const));
