/* What the interpreters' entry points share. */
#pragma once

#include <stdlib.h>

#define EXPORTED(name) __attribute__((export_name(#name)))

/* Leaves free heap in the snapshot, so that a small run need not grow its memory, which costs page faults. */
static inline void leave_spare_heap(void)
{
    void *volatile spare = malloc(768 * 1024);
    free(spare);
}
