/* The kernel's part of a thread's set-up, which clone() does not pass on. With it, a new thread can take the place of
 * one that the C library made. */
#pragma once

#include "base/scope.h"

struct thread_state {
    int *id; /* the C library's copy, which the kernel clears when its thread exits */
    void *robust_list;
    size_t robust_size;
};

/* Both are about the calling thread, and are safe in a signal handler. */
MUST_CHECK bool thread_state_save(struct thread_state *state);
void thread_state_adopt(const struct thread_state *state);
