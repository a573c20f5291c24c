/* What the interpreters' entry points share. */
#pragma once

#include <stdint.h>
#include <stdlib.h>

#define EXPORTED(name) __attribute__((export_name(#name)))

/* GUEST_SPARE_HEAP of src/wire/protocol.h. */
static inline void leave_spare_heap(void)
{
    void *volatile spare = malloc(768 * 1024);
    free(spare);
}

__attribute__((import_module("cloche"), import_name("cloche_export_state"))) int host_export_state(void);

struct interrupt_flag {
    volatile void *word;
    uint32_t bits;
};

/* To interrupt this call of a live sandbox, the host sets the bits in each word, and makes one wait fail with EINTR.
 * It takes four flags at most. */
__attribute__((import_module("cloche"), import_name("cloche_on_interrupt"))) int
host_on_interrupt(const struct interrupt_flag *flags, size_t count);

extern char *plan_stack;

/* Has the host copy this sandbox as it is now, for its tasks. Returns a WASI errno. */
static inline int export_state(void)
{
    __asm__ volatile(".globaltype __stack_pointer, i32\n global.get __stack_pointer\n local.set %0" : "=r"(plan_stack));
    return host_export_state();
}

/* A copy cannot return from export_state(), since only its memory was copied. It starts here instead, beneath the
 * frames that were live, as if export_state() had called `body`. */
#define RESUME_WITH(body)                                                                                              \
    char *plan_stack;                                                                                                  \
    EXPORTED(cloche_resume) void cloche_resume(void)                                                                   \
    {                                                                                                                  \
        __asm__ volatile(".globaltype __stack_pointer, i32\n local.get %0\n global.set __stack_pointer"                \
                         :                                                                                             \
                         : "r"(plan_stack - 256)                                                                       \
                         : "memory");                                                                                  \
        body();                                                                                                        \
    }
