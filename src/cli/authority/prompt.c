#include "cli/authority/prompt.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/prctl.h>
#include <termios.h>

#include "base/file.h"
#include "base/wait.h"

int prompt_open(struct error *error)
{
    /* The passphrase must not reach a core file, or a debugger that the same user starts. */
    prctl(PR_SET_DUMPABLE, 0);
    int terminal = open("/dev/tty", O_RDWR | O_CLOEXEC | O_NOCTTY);
    if (terminal < 0 && isatty(STDIN_FILENO))
        terminal = fcntl(STDIN_FILENO, F_DUPFD_CLOEXEC, 0);
    if (terminal < 0) {
        fail(error, ERROR_INVALID_REQUEST, "this needs a person at a terminal, and there is none");
        error_set_hint(error, "run it in a terminal, or by ssh -t; cloche approve --list needs none");
    }
    return terminal;
}

static bool read_line(int terminal, int cancel, struct reply *reply, struct error *error)
{
    for (reply->length = 0; reply->length < sizeof reply->text; reply->length++) {
        if (wait_for(terminal, POLLIN, (struct wait){NEVER, cancel}) != WAIT_READY ||
            read(terminal, &reply->text[reply->length], 1) != 1)
            return fail(error, ERROR_CANCELLED, "cancelled");
        if (reply->text[reply->length] == '\n')
            return true;
    }
    return fail(error, ERROR_INVALID_REQUEST, "the answer is longer than %zu bytes", sizeof reply->text - 1);
}

bool prompt_ask(int terminal, const char *question, bool is_secret, int cancel, struct reply *reply,
                struct error *error)
{
    struct termios before;
    if (tcgetattr(terminal, &before) != 0)
        return fail_errno(error, ERROR_UNAVAILABLE, "cannot use the terminal");
    struct termios asking = before;
    asking.c_iflag |= ICRNL;
    asking.c_lflag = (asking.c_lflag | ICANON | ECHONL) & ~(tcflag_t)(is_secret ? ECHO : 0);
    if (tcsetattr(terminal, TCSAFLUSH, &asking) != 0)
        return fail_errno(error, ERROR_UNAVAILABLE, "cannot use the terminal");
    bool is_answered = (file_write_all(terminal, slice_of(question)) ||
                        fail_errno(error, ERROR_UNAVAILABLE, "cannot use the terminal")) &&
                       read_line(terminal, cancel, reply, error);
    tcsetattr(terminal, is_answered ? TCSANOW : TCSAFLUSH, &before);
    return is_answered;
}

void reply_wipe(struct reply *reply)
{
    explicit_bzero(reply, sizeof *reply);
}
