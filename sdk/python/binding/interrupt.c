/* Python's handler for SIGINT only sets a flag, which the main thread cannot look at while it is in the library. So for
 * that long, a handler here goes in front: it has Python's set its flag, and then cancels the call. */
#include "binding.h"

#include <sched.h>
#include <signal.h>
#include <stdatomic.h>

static struct call *_Atomic innermost; /* a callback may make a call of its own */
static atomic_int handlers_running;
static struct sigaction theirs;

static void on_interrupt(int number, siginfo_t *details, void *context)
{
    if (theirs.sa_flags & SA_SIGINFO)
        theirs.sa_sigaction(number, details, context);
    else
        theirs.sa_handler(number);
    handlers_running++;
    for (const struct call *call = innermost; call; call = call->outer)
        library.control_cancel(call->control);
    handlers_running--;
}

static bool step_in(void)
{
    struct sigaction action;
    if (gettid() != getpid() || sigaction(SIGINT, NULL, &action) != 0 || action.sa_handler == SIG_DFL ||
        action.sa_handler == SIG_IGN)
        return false;
    if (action.sa_sigaction == on_interrupt)
        return true;
    theirs = action;
    action.sa_sigaction = on_interrupt;
    action.sa_flags |= SA_SIGINFO;
    return sigaction(SIGINT, &action, NULL) == 0;
}

static void step_out(void)
{
    /* A callback may have set another. */
    struct sigaction action;
    if (sigaction(SIGINT, NULL, &action) == 0 && action.sa_sigaction == on_interrupt)
        sigaction(SIGINT, &theirs, NULL);
}

void interrupt_watch(struct call *call)
{
    if (!step_in())
        return;
    call->outer = innermost;
    innermost = call;
}

void interrupt_unwatch(struct call *call)
{
    if (innermost != call)
        return;
    innermost = call->outer;
    if (!call->outer)
        step_out();
    /* One that runs on another thread may still be looking at the call. */
    while (handlers_running)
        sched_yield();
}

void interrupt_forget(void)
{
    innermost = NULL;
    handlers_running = 0;
    step_out();
}
