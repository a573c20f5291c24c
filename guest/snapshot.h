/* What the interpreters' entry points share. */
#pragma once

#include <stdlib.h>

#define EXPORTED(name) __attribute__((export_name(#name)))

/* GUEST_SPARE_HEAP of src/wire/protocol.h. */
static inline void leave_spare_heap(void)
{
    void *volatile spare = malloc(768 * 1024);
    free(spare);
}
