/* An error says whose fault it is, what happened, and what to do about it. */
#pragma once

#include "base/slice.h"

/* The envelope's `error_type`. */
enum error_type {
    ERROR_NONE,
    ERROR_TASK,
    ERROR_SYNTAX,
    ERROR_DENIED,
    ERROR_CRASHED,
    ERROR_INVALID_REQUEST,
    ERROR_TIMEOUT,
    ERROR_CPU_LIMIT,
    ERROR_FUEL_EXHAUSTED,
    ERROR_MEMORY_LIMIT,
    ERROR_RESULT_LIMIT,
    ERROR_UNAVAILABLE,
    ERROR_TEARDOWN_FAILED,
    ERROR_INTERNAL,
    ERROR_CANCELLED,
    ERROR_BUSY,
    ERROR_SANDBOX_GONE,
    ERROR_UNAUTHORIZED,
    ERROR_NOT_FOUND,
    ERROR_CONFLICT,
};

struct error {
    enum error_type type;
    char message[512];
    char hint[256];
};

/* NULL for ERROR_NONE. */
const char *error_type_name(enum error_type type);
int error_type_exit_status(enum error_type type);
bool error_type_allows_retry(enum error_type type);

/* Replaces the error. A `cause` other than 0 is an errno, whose text is appended. */
PRINTF_LIKE(4, 5) void error_set(struct error *error, enum error_type type, int cause, const char *format, ...);
PRINTF_LIKE(2, 3) void error_set_hint(struct error *error, const char *format, ...);

static inline bool failed(void)
{
    return false;
}

/* Each is false, so that a function can end with `return fail(...)`. */
#define fail(error, type, ...) (error_set(error, type, 0, __VA_ARGS__), failed())
#define fail_errno(error, type, ...) (error_set(error, type, errno, __VA_ARGS__), failed())
#define fail_no_memory(error) fail(error, ERROR_INTERNAL, "the host ran out of memory")
#define with_hint(error, ...) (error_set_hint(error, __VA_ARGS__), failed())
