#include "base/wait.h"

#include <poll.h>

enum wait_result wait_for(int fd, short events, struct wait wait)
{
    struct pollfd watched[] = {{.fd = fd, .events = events},
                               {.fd = wait.cancel, .events = POLLIN},
                               {.fd = wait.wake ? wait.wake : -1, .events = POLLIN}};
    for (;;) {
        uint64_t now = clock_now();
        struct timespec left = clock_timespec(wait.deadline > now ? wait.deadline - now : 0);
        int ready = ppoll(watched, COUNT_OF(watched), wait.deadline == NEVER ? NULL : &left, NULL);
        if (ready > 0)
            return watched[1].revents ? WAIT_CANCELLED : watched[2].revents ? WAIT_WOKEN : WAIT_READY;
        if (ready == 0)
            return WAIT_DEADLINE;
        if (errno != EINTR)
            return WAIT_FAILED;
    }
}

bool wait_is_cancelled(int cancel)
{
    return cancel >= 0 && wait_for(-1, 0, (struct wait){0, cancel}) == WAIT_CANCELLED;
}
