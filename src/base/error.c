#include "base/error.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

/* Sets the message to the formatted text and `tail`. The arguments may point into the message. */
__attribute__((format(printf, 3, 0), nonnull(1))) static void
compose(struct error *err, const char *tail, const char *format, va_list args)
{
    /* A long path must not push the cause off the end. */
    size_t tail_size = tail ? strnlen(tail, ERROR_MESSAGE_MAX * 3 / 4) + 2 : 0;
    char text[ERROR_MESSAGE_MAX];

    vsnprintf(text, sizeof text - tail_size, format, args);
    if (tail) {
        size_t used = strlen(text);

        snprintf(text + used, sizeof text - used, ": %s", tail);
    }
    memcpy(err->message, text, strlen(text) + 1);
}

void error_format(struct error *err, enum hutch_code code, int errnum, const char *format, ...)
{
    char reason[128];
    va_list args;

    va_start(args, format);
    compose(err, errnum ? strerror_r(errnum, reason, sizeof reason) : NULL, format, args);
    va_end(args);
    err->code = code;
    err->errnum = errnum;
}

void error_prefix(struct error *err, const char *format, ...)
{
    va_list args;

    va_start(args, format);
    compose(err, err->message, format, args);
    va_end(args);
}

enum hutch_code error_sys_code(int errnum)
{
    switch (errnum) {
    case ENOSPC:
    case EDQUOT:
        return HUTCH_ERR_NO_SPACE;
    case EAGAIN:
    case ENOMEM:
    case EMFILE:
    case ENFILE:
        return HUTCH_ERR_BUSY;
    default:
        return HUTCH_ERR_INTERNAL;
    }
}

enum hutch_code error_path_code(int errnum)
{
    switch (errnum) {
    case ENOENT:
        return HUTCH_ERR_NOT_FOUND;
    case EEXIST:
        return HUTCH_ERR_ALREADY_EXISTS;
    case EACCES:
    case EPERM:
    case EROFS:
        return HUTCH_ERR_PERMISSION_DENIED;
    case EISDIR:
    case ENOTDIR:
    case ELOOP:
    case ENAMETOOLONG:
    case EINVAL:
    case ENOTEMPTY:
    case EXDEV:
    case EBUSY:
        return HUTCH_ERR_INVALID_ARGUMENT;
    default:
        return error_sys_code(errnum);
    }
}
