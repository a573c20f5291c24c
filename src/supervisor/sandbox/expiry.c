#include "supervisor/sandbox/expiry.h"

#include <sys/eventfd.h>

#include "base/thread.h"
#include "supervisor/sandbox/operation.h"

/* Taking a turn is what finds it idle. */
static void *watch(void *context)
{
    struct sandbox *sandbox = context;
    int stop = sandbox->expiry.stop;
    while (!sandbox->why_gone && wait_for(-1, 0, (struct wait){sandbox_idle_at(sandbox), stop}) == WAIT_DEADLINE) {
        SCOPED_OPERATION struct operation operation = {sandbox, ACCESS_ALONE};
        struct error ignored;
        if (clock_now() >= sandbox_idle_at(sandbox))
            (void)operation_await_turn(&operation, stop, &ignored);
    }
    return NULL;
}

bool expiry_watch(struct sandbox *sandbox, struct error *error)
{
    struct expiry *expiry = &sandbox->expiry;
    if (!sandbox->group->engine->collect)
        return true;
    expiry->stop = eventfd(0, EFD_CLOEXEC);
    expiry->is_watched = expiry->stop >= 0 && thread_start(&expiry->thread, watch, sandbox);
    if (!expiry->is_watched)
        close_fd(&expiry->stop);
    return expiry->is_watched || fail_errno(error, ERROR_UNAVAILABLE, "cannot start a thread for the sandbox");
}

void expiry_stop(struct expiry *expiry)
{
    if (!expiry->is_watched)
        return;
    eventfd_write(expiry->stop, 1);
    pthread_join(expiry->thread, NULL);
    close_fd(&expiry->stop);
    expiry->is_watched = false;
}
