/* What the source's imports say of the engine that it needs. */
#pragma once

#include "source/source.h"

enum need {
    NEED_NOTHING,
    NEED_WISH, /* it may do better on a native engine, but may well run on wasm */
    NEED_NATIVE,
};

struct needs {
    enum need need;
    unsigned libraries; /* as in model/request/libraries.h */
};

/* It follows imports into the request's files, and into the modules beside its `file`. */
struct needs needs_find(const struct request *request, const struct source *source);
