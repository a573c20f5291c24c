#include "model/language.h"

static const struct {
    const char *file;
    const char *words[9]; /* the first is its name */
} languages[LANGUAGE_COUNT] = {
    [LANGUAGE_PYTHON] = {"main.py", {"python", "py", "python3", "py3"}},
    [LANGUAGE_JAVASCRIPT] = {"main.js", {"javascript", "js", "mjs", "cjs", "node", "nodejs"}},
    [LANGUAGE_TYPESCRIPT] = {"main.ts", {"typescript", "ts", "tsx", "mts", "cts", "jsx", "deno", "ts-node"}},
    [LANGUAGE_RUST] = {"main.rs", {"rust", "rs"}},
    [LANGUAGE_WASM] = {"main.wasm", {"wasm"}},
    [LANGUAGE_SHELL] = {"main.sh", {"shell", "sh", "bash"}},
};

enum language language_from_word(struct slice word)
{
    for (enum language language = LANGUAGE_PYTHON; language < LANGUAGE_COUNT; language++)
        for (const char *const *known = languages[language].words; *known; known++)
            if (slice_is_any_case(word, *known))
                return language;
    return LANGUAGE_UNKNOWN;
}

const char *language_name(enum language language)
{
    return languages[language].words[0];
}

const char *language_default_file(enum language language)
{
    return languages[language].file;
}
