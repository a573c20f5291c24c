/* A client of esbuild's service protocol. esbuild has read hostile source, so its answers are hostile too. */
#pragma once

#include "base/buffer.h"

struct esbuild {
    int pidfd;
    int input;
    int output;
    struct buffer packet;
};

/* Its slices last until the next call. */
struct esbuild_answer {
    struct slice text; /* the code or, if they were wanted, the "mappings" of its source map */
    bool rejected;
    struct slice message;
    uint64_t line;
    struct slice line_text;
};

/* Reads the version that esbuild starts by announcing. */
MUST_CHECK bool esbuild_greet(struct esbuild *esbuild);

/* False if esbuild died or broke the protocol. */
MUST_CHECK bool esbuild_transform(struct esbuild *esbuild, struct slice text, bool with_jsx, bool wants_map,
                                  struct esbuild_answer *answer);
