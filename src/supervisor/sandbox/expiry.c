#include "supervisor/sandbox/expiry.h"

#include <sys/eventfd.h>

#include "base/thread.h"
#include "supervisor/sandbox/operation.h"
#include "supervisor/sandbox/persistence.h"

#define RECHECK_TIME (2 * SECOND)

/* One that is frozen here is ended once another process has taken it up, or has removed it. */
static void *watch_persistent(void *context)
{
    struct sandbox *sandbox = context;
    int stop = sandbox->expiry.stop;
    uint64_t soonest = 0;
    while (!sandbox->is_closed) {
        uint64_t due = smaller(larger(sandbox_idle_at(sandbox), soonest), clock_now() + RECHECK_TIME);
        if (wait_for(-1, 0, (struct wait){due, stop}) != WAIT_DEADLINE)
            break;
        SCOPED_OPERATION struct operation operation = {sandbox, ACCESS_ALONE};
        struct error ignored;
        uint64_t last_used = sandbox->last_used;
        bool is_due =
            sandbox->is_paused ? !persistence_is_still_frozen(sandbox) : clock_now() >= sandbox_idle_at(sandbox);
        if (!is_due || !operation_await_turn(&operation, stop, &ignored) || sandbox->last_used != last_used)
            continue;
        if (sandbox->is_paused)
            sandbox_end_in_turn(&operation, false);
        else if (!sandbox_pause_in_turn(&operation, &ignored))
            soonest = clock_now() + RECHECK_TIME;
    }
    return NULL;
}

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
    if (!sandbox->group->engine->collect && !sandbox->is_persistent)
        return true;
    expiry->stop = eventfd(0, EFD_CLOEXEC);
    expiry->is_watched =
        expiry->stop >= 0 && thread_start(&expiry->thread, sandbox->is_persistent ? watch_persistent : watch, sandbox);
    if (!expiry->is_watched)
        close_fd(&expiry->stop);
    return expiry->is_watched || fail_errno(error, ERROR_UNAVAILABLE, "cannot start a thread for the sandbox");
}

void expiry_stop(struct expiry *expiry)
{
    if (!expiry->is_watched || pthread_equal(expiry->thread, pthread_self()))
        return;
    eventfd_write(expiry->stop, 1);
    pthread_join(expiry->thread, NULL);
    close_fd(&expiry->stop);
    expiry->is_watched = false;
}
