#pragma once

#include <pthread.h>
#include <signal.h>

#include "base/scope.h"

/* Starts a thread that takes none of the program's signals. */
MUST_CHECK static inline bool thread_start(pthread_t *thread, void *(*body)(void *), void *context)
{
    sigset_t all;
    sigset_t before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    bool started = pthread_create(thread, NULL, body, context) == 0;
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    return started;
}
