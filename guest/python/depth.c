/* CPython 3.13 on Linux allows 10,000 units of nested calls in C. Earlier versions go by the recursion limit alone, and
 * programs raise that to recurse through lru_cache, at three units a level. So here the higher of the two holds. */
#include "depth.h"

#include <cloche_hooks.h>

#include "gaps.h"

#define DEPTH_ON_LINUX 10000
#define UNITS_PER_LEVEL 8
/* As in edits/system.toml. */
#define STACK_MARGIN (1 << 20)

static int ceiling = DEPTH_OF_WORKER;
static int allowed = Py_C_RECURSION_LIMIT;

static void follow_recursion_limit(void)
{
    long long wanted = Py_MAX(DEPTH_ON_LINUX, (long long)UNITS_PER_LEVEL * Py_GetRecursionLimit());
    int units = (int)Py_MIN(wanted, ceiling);
    PyThreadState *thread = PyThreadState_Get();
    /* The calls that are under way must still fit. */
    if (thread->c_recursion_remaining + (units - allowed) <= 0)
        return;
    thread->c_recursion_remaining += units - allowed;
    allowed = units;
}

void depth_set_ceiling(int units)
{
    ceiling = units;
    follow_recursion_limit();
}

void __real_Py_SetRecursionLimit(int limit);

void __wrap_Py_SetRecursionLimit(int limit)
{
    __real_Py_SetRecursionLimit(limit);
    follow_recursion_limit();
}

int cloche_is_too_deep(void)
{
    int remaining = PyThreadState_Get()->c_recursion_remaining;
    if (remaining > 0 && (uintptr_t)__builtin_frame_address(0) >= STACK_MARGIN)
        return 0;
    if (allowed - remaining < DEPTH_ON_LINUX)
        gap_suspect(GAP_REQUIRED, "the wasm engine's stack is too small here for this depth of recursion");
    return 1;
}
