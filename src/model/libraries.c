#include "model/libraries.h"

/* guest/python/template.py knows how to warm each. */
static const char *const names[] = {"numpy", "pandas",  "matplotlib", "scipy", "sklearn", "PIL",
                                    "sympy", "seaborn", "requests",   "httpx", "asyncio"};

unsigned libraries_bit(struct slice module)
{
    for (size_t i = 0; i < COUNT_OF(names); i++)
        if (slice_is(module, names[i]))
            /* pandas loads numpy, so code that imports both needs no template of its own. */
            return 1U << i | slice_is(module, "pandas");
    return 0;
}

void libraries_list(unsigned libraries, struct buffer *out)
{
    for (size_t i = 0; i < COUNT_OF(names); i++)
        if (libraries & 1U << i)
            buffer_format(out, "%s%s", out->length ? "," : "", names[i]);
}
