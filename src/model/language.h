#pragma once

#include "base/slice.h"

enum language {
    LANGUAGE_UNKNOWN,
    LANGUAGE_PYTHON,
    LANGUAGE_JAVASCRIPT,
    LANGUAGE_TYPESCRIPT,
    LANGUAGE_RUST,
    LANGUAGE_WASM,
    LANGUAGE_SHELL,
    LANGUAGE_COUNT,
};

/* From a name, an extension or the name of an interpreter, in any letter case. */
enum language language_from_word(struct slice word);

/* NULL for LANGUAGE_UNKNOWN. */
const char *language_name(enum language language);

/* What source that came without a file name is called. */
const char *language_default_file(enum language language);

/* Whether its code runs as a WASI module of its own, and not in an interpreter. */
static inline bool language_is_module(enum language language)
{
    return language == LANGUAGE_WASM || language == LANGUAGE_RUST;
}
