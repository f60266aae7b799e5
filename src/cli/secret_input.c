#include "cli/secret_input.h"

#include "base/text.h"

#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <termios.h>

#define VALUE_MAX 8192 /* as in the schema */
#define MARK "\xef\xbb\xbf"
#define INPUT_MAX (VALUE_MAX + sizeof MARK "\r\n")
#define TERMINAL_LINE_MAX 4095 /* the kernel drops the rest of a line without a word */

static struct termios usual_mode;

static void on_fatal_signal(int number)
{
    tcsetattr(STDIN_FILENO, TCSAFLUSH, &usual_mode);
    signal(number, SIG_DFL);
    raise(number);
}

static int read_terminal(struct buf *value, struct error *err)
{
    static const int fatal[] = {SIGHUP, SIGINT, SIGQUIT, SIGTERM};
    struct termios quiet;
    ssize_t got;

    if (tcgetattr(STDIN_FILENO, &usual_mode) < 0)
        return error_sys(err, "cannot use the terminal");
    for (size_t i = 0; i < ARRAY_SIZE(fatal); i++)
        signal(fatal[i], on_fatal_signal);
    signal(SIGTSTP, SIG_IGN); /* The shell would turn the echo back on. */
    quiet = usual_mode;
    quiet.c_lflag = (quiet.c_lflag & ~(tcflag_t)ECHO) | ECHONL | ICANON;
    if (tcsetattr(STDIN_FILENO, TCSAFLUSH, &quiet) < 0)
        return error_sys(err, "cannot hide what is typed");

    fputs("Value (not shown): ", stderr);
    /* More lines that were pasted are taken too, to be refused, and not left for the shell. */
    do
        got = buf_read(value, STDIN_FILENO, INPUT_MAX);
    while (got > 0 && value->size < INPUT_MAX &&
           poll(&(struct pollfd){STDIN_FILENO, POLLIN}, 1, 0) > 0);
    if (got < 0)
        (void)error_sys(err, "cannot read the value");
    tcsetattr(STDIN_FILENO, TCSAFLUSH, &usual_mode);
    if (value->size >= TERMINAL_LINE_MAX)
        return error_set(err, HUTCH_ERR_TOO_LARGE, "that is too long for a terminal; use --file");
    return got < 0 ? -1 : 0;
}

static int read_to_end(int fd, struct buf *value, struct error *err)
{
    for (ssize_t got; value->size < INPUT_MAX && (got = buf_read(value, fd, INPUT_MAX)) != 0;) {
        if (got < 0 && errno != EINTR)
            return error_sys(err, "cannot read the value");
    }
    return 0;
}

static int read_source(const char *file, struct buf *value, struct error *err)
{
    auto_close int fd = -1;

    if (!file || text_equal(file, "-"))
        return isatty(STDIN_FILENO) ? read_terminal(value, err)
                                    : read_to_end(STDIN_FILENO, value, err);
    fd = open(file, O_RDONLY | O_CLOEXEC);
    return fd < 0 ? error_path(err, "cannot open %s", file) : read_to_end(fd, value, err);
}

int secret_input(const char *file, struct buf *value, struct error *err)
{
    if (read_source(file, value, err) < 0)
        return -1;
    if (text_starts(buf_text(value), MARK))
        buf_consume(value, strlen(MARK));
    if (value->size > 0 && value->data[value->size - 1] == '\n')
        value->size -= value->size > 1 && value->data[value->size - 2] == '\r' ? 2 : 1;

    if (value->size == 0)
        return error_set(err, HUTCH_ERR_INVALID_ARGUMENT,
                         "the value is empty; give it on standard input, or with --file");
    if (value->size > VALUE_MAX)
        return error_set(err, HUTCH_ERR_TOO_LARGE, "the value is over %d bytes long", VALUE_MAX);
    return 0;
}
