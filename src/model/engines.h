#pragma once

#include "base/slice.h"

enum engine_name {
    ENGINE_AUTO,
    ENGINE_WASM,
    ENGINE_PROCESS,
    ENGINE_VM,
    ENGINE_COUNT,
};

static inline const char *engine_word(enum engine_name name)
{
    static const char *const words[ENGINE_COUNT] = {"auto", "wasm", "process", "vm"};
    return words[name];
}

/* In any letter case. ENGINE_COUNT for any other word. */
static inline enum engine_name engine_from_word(struct slice word)
{
    enum engine_name name = ENGINE_AUTO;
    while (name < ENGINE_COUNT && !slice_is_any_case(word, engine_word(name)))
        name++;
    return name;
}
