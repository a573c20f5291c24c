/* cloche-passkey [LIBRARY_PATH]: answers one question about a passkey, and exits.
 *
 * It loads libfido2, which brings libcbor, libcrypto and zlib, then confines itself, and only then sees what a browser
 * has sent. It is given no secret. */
#include "authority/passkey_helper/answer.h"
#include "confine/confine.h"
#include "confine/helper.h"

/* A helper starts with no environment, and the loader reads its path only as a program starts. */
static bool start_again(char *program, const char *library_path, struct error *error)
{
    SCOPED_BUFFER struct buffer variable = {0};
    buffer_format(&variable, "LD_LIBRARY_PATH=%s", library_path);
    execve(program, (char *[]){program, NULL}, (char *[]){variable.data, NULL});
    return fail_errno(error, ERROR_UNAVAILABLE, "cannot start %s", program);
}

static bool set_up(unsigned *isolation, struct error *error)
{
    bool has_landlock = false;
    if (!confine_tie_to(HELPER_LIFELINE_FD, error) || !confine_privileges(error) || !answer_prepare(error) ||
        !confine_paths(NULL, &has_landlock, error) || !confine_system_calls(CONFINE_PASSKEY, -1, error))
        return false;
    *isolation = ISOLATION_SECCOMP | (has_landlock ? ISOLATION_LANDLOCK : 0U);
    return true;
}

int main(int argc, char **argv)
{
    struct channel channel = channel_make(HELPER_CHANNEL_FD, MAX_FRAME_FROM_SUPERVISOR);
    struct error error = {0};
    struct frame question;
    unsigned isolation = 0;
    bool ready = (argc < 2 || start_again(argv[0], argv[1], &error)) && set_up(&isolation, &error);
    if (!helper_announce(&channel, isolation, &error) || !ready ||
        channel_receive(&channel, WAIT_FOREVER, &question) != WAIT_READY)
        _exit(1);
    answer_write(&channel.out, question);
    _exit(!channel_flush(&channel));
}
