#include "agent/pty.h"

#include "agent/pipe.h"

#include <fcntl.h>
#include <sys/ioctl.h>
#include <termios.h>

#define FLAGS (O_RDWR | O_NOCTTY | O_CLOEXEC)

int pty_open(int ends[2], const struct hutch_terminal *size, struct error *err)
{
    auto_close int master = open("/dev/pts/ptmx", FLAGS | O_NONBLOCK), slave = -1;
    struct termios modes;

    if (master >= 0 && unlockpt(master) == 0)
        slave = ioctl(master, TIOCGPTPEER, FLAGS);
    if (slave < 0 || tcgetattr(slave, &modes) < 0)
        return error_sys(err, "cannot make a terminal");
    modes.c_iflag |= IUTF8;
    if (tcsetattr(slave, TCSANOW, &modes) < 0)
        return error_sys(err, "cannot set up a terminal");
    if (pty_resize(master, size, err) < 0)
        return -1;
    ends[PIPE_READ] = take_fd(&master);
    ends[PIPE_WRITE] = take_fd(&slave);
    return 0;
}

int pty_resize(int master, const struct hutch_terminal *size, struct error *err)
{
    struct winsize window = {(unsigned short)size->rows, (unsigned short)size->columns};

    return ioctl(master, TIOCSWINSZ, &window) < 0 ? error_sys(err, "cannot size a terminal") : 0;
}

char pty_eof_key(int master)
{
    struct termios modes;

    return (char)(tcgetattr(master, &modes) == 0 ? modes.c_cc[VEOF] : CEOF);
}
