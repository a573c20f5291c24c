#include "model/request/libraries.h"

/* guest/python/cloche/_native/libraries.py knows how to warm each. */
static const char *const names[] = {"numpy", "stdlib", "pandas",  "matplotlib", "scipy", "sklearn",
                                    "PIL",   "sympy",  "seaborn", "requests",   "httpx", "asyncio"};

enum {
    NUMPY = 1 << 0,
    STDLIB = 1 << 1
};

/* Each set is a template, so what comes with another library makes no set of its own. */
unsigned libraries_add(unsigned libraries, struct slice module)
{
    if (slice_is(module, "os") || slice_is(module, "sys") || slice_is(module, "time") || slice_is(module, "cloche"))
        return libraries;
    for (size_t i = 0; i < COUNT_OF(names); i++)
        libraries |= slice_is(module, names[i]) ? 1U << i : 0;
    return libraries | STDLIB | (slice_is(module, "pandas") ? NUMPY : 0U);
}

unsigned libraries_if_slow(unsigned libraries)
{
    return libraries == STDLIB ? 0 : libraries;
}

bool libraries_are_known(uint64_t libraries)
{
    return libraries >> COUNT_OF(names) == 0;
}

void libraries_list(unsigned libraries, struct buffer *out)
{
    for (size_t i = 0; i < COUNT_OF(names); i++)
        if (libraries & 1U << i)
            buffer_format(out, "%s%s", out->length ? "," : "", names[i]);
}
