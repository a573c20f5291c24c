/* TypeScript to JavaScript, by esbuild in a confined process. Nothing is cached: each call compiles. */
#pragma once

#include "confine/pool.h"

struct compiled {
    bool wants_map; /* set by the caller: `text` is to be the "mappings" of the source map, and not the code */
    struct buffer text;
    uint64_t line; /* after a syntax error: where it is, and that line's text */
    struct buffer line_text;
};

/* `compilers` is a pool of cloche-compiler. Running past the deadline is a timeout. */
MUST_CHECK bool typescript_compile(struct pool *compilers, struct slice name, struct slice text, bool allow_weaker,
                                   struct wait wait, struct compiled *compiled, struct error *error);

static inline void compiled_free(struct compiled *compiled)
{
    buffer_free(&compiled->text);
    buffer_free(&compiled->line_text);
}
