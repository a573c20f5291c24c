#pragma once

#include <pthread.h>
#include <signal.h>

#include "base/wait.h"

/* Holds a mutex until the end of the scope. */
#define SCOPED_LOCK(mutex) __attribute__((cleanup(thread_unlock), unused)) __auto_type scoped_lock = thread_hold(mutex)

static inline pthread_mutex_t *thread_hold(pthread_mutex_t *lock)
{
    pthread_mutex_lock(lock);
    return lock;
}

static inline void thread_unlock(pthread_mutex_t **lock)
{
    pthread_mutex_unlock(*lock);
}

/* Takes a lock that may be held for long. Returns 0, ECANCELED, or the lock's own error. */
MUST_CHECK static inline int thread_lock(pthread_mutex_t *lock, int cancel)
{
    for (;;) {
        struct timespec until = clock_timespec(clock_now() + 20 * MILLISECOND);
        int status = pthread_mutex_clocklock(lock, CLOCK_MONOTONIC, &until);
        if (status != ETIMEDOUT)
            return status;
        if (wait_is_cancelled(cancel))
            return ECANCELED;
    }
}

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
