/* Comes before every file that is compiled for the browser: what the shared sources use, and wasi-libc lacks. */
#pragma once

#include <time.h>

extern const char busy_clock;
#define CLOCK_THREAD_CPUTIME_ID ((clockid_t)(const void *)&busy_clock)
