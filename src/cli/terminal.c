#include "cli/terminal.h"

#include <signal.h>
#include <sys/ioctl.h>
#include <termios.h>
#include <unistd.h>

static struct termios original;
static volatile sig_atomic_t is_raw;

struct hutch_terminal terminal_size(void)
{
    for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++) {
        struct winsize window;

        if (ioctl(fd, TIOCGWINSZ, &window) == 0 && window.ws_row && window.ws_col)
            return (struct hutch_terminal){window.ws_row, window.ws_col};
    }
    return (struct hutch_terminal){24, 80};
}

void terminal_restore(void)
{
    if (is_raw)
        tcsetattr(STDIN_FILENO, TCSANOW, &original);
    is_raw = false;
}

static void on_signal(int number)
{
    terminal_restore();
    raise(number);
}

/* The first three do nothing by default, and the last two come when the terminal is another's. */
static bool needs_guard(int number)
{
    struct sigaction before;

    return number != SIGCHLD && number != SIGURG && number != SIGWINCH && number != SIGTTIN &&
           number != SIGTTOU && sigaction(number, NULL, &before) == 0 &&
           before.sa_handler == SIG_DFL;
}

void terminal_make_raw(void)
{
    struct sigaction once = {.sa_handler = on_signal, .sa_flags = SA_RESETHAND};
    struct termios raw;

    if (!is_raw && tcgetattr(STDIN_FILENO, &original) < 0)
        return;
    for (int number = 1; number < NSIG; number++) {
        if (needs_guard(number))
            sigaction(number, &once, NULL);
    }
    raw = original;
    cfmakeraw(&raw);
    is_raw = true;
    tcsetattr(STDIN_FILENO, TCSANOW, &raw);
}
