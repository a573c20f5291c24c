#pragma once

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>

#include <cmocka.h>

/* base/error.h has a fail() of its own. */
#undef fail

#define TEST(name) static void name(void **state __attribute__((unused)))

/* CLOCHE_TEST names the one test to run. */
__attribute__((constructor)) static void choose_tests(void)
{
    cmocka_set_test_filter(getenv("CLOCHE_TEST"));
}

/* The same sequence on every run, so that a failure can be repeated. */
static inline uint64_t next_random(uint64_t *seed)
{
    *seed = *seed * 6364136223846793005U + 1442695040888963407U;
    return *seed >> 33;
}
