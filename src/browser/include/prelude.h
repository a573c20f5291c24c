/* Comes before every file that is compiled for the browser: what the shared sources use, and wasi-libc lacks. */
#pragma once

#include <string.h>
#include <sys/types.h>
#include <time.h>

extern const char busy_clock;
#define CLOCK_THREAD_CPUTIME_ID ((clockid_t) & busy_clock)

ssize_t getrandom(void *bytes, size_t count, unsigned flags);

/* As glibc's, which returns the text. */
#define strerror_r(cause, text, size) ((void)(text), strerror(cause))
