/* cloche-scanner: finds what guests' source imports, and the code inside a fence. It can open no file, and asks the
 * supervisor for each that the source names. */
#include "confine/confine.h"
#include "confine/helper.h"
#include "source/scanner/serve.h"

static bool set_up(unsigned *isolation, struct error *error)
{
    bool has_landlock = false;
    if (!confine_tie_to(HELPER_LIFELINE_FD, error) || !confine_privileges(error) ||
        !confine_paths(NULL, &has_landlock, error) || !confine_system_calls(CONFINE_SCANNER, -1, error))
        return false;
    *isolation = ISOLATION_SECCOMP | (has_landlock ? ISOLATION_LANDLOCK : 0U);
    return true;
}

int main(void)
{
    struct channel channel = channel_make(HELPER_CHANNEL_FD, MAX_FRAME_FROM_SUPERVISOR);
    struct error error = {0};
    struct frame frame;
    unsigned isolation = 0;
    bool ready = set_up(&isolation, &error);
    if (helper_announce(&channel, isolation, &error) && ready)
        while (channel_receive(&channel, WAIT_FOREVER, &frame) == WAIT_READY && scanner_serve(&channel, &frame)) {
        }
    /* Exit handlers would make system calls that are now forbidden. */
    _exit(0);
}
