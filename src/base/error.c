#include "base/error.h"

#include <stdarg.h>
#include <stdio.h>

static const struct {
    const char *name;
    int exit_status;
    bool allows_retry;
} types[] = {
    [ERROR_NONE] = {NULL, 0, false},
    [ERROR_TASK] = {"task_error", 1, true},
    [ERROR_SYNTAX] = {"syntax_error", 1, false},
    [ERROR_DENIED] = {"denied", 1, false},
    [ERROR_CRASHED] = {"crashed", 1, true},
    [ERROR_INVALID_REQUEST] = {"invalid_request", 2, false},
    [ERROR_TIMEOUT] = {"timeout", 124, true},
    [ERROR_CPU_LIMIT] = {"cpu_limit", 124, true},
    [ERROR_FUEL_EXHAUSTED] = {"fuel_exhausted", 124, true},
    [ERROR_MEMORY_LIMIT] = {"memory_limit", 124, true},
    [ERROR_RESULT_LIMIT] = {"result_limit", 124, true},
    [ERROR_UNAVAILABLE] = {"unavailable", 125, false},
    /* A later success would hide that a sandbox may still be there. */
    [ERROR_TEARDOWN_FAILED] = {"teardown_failed", 125, false},
    [ERROR_INTERNAL] = {"internal", 125, true},
    [ERROR_CANCELLED] = {"cancelled", 130, false},
    [ERROR_BUSY] = {"busy", 125, false},
    [ERROR_SANDBOX_GONE] = {"sandbox_gone", 125, false},
    [ERROR_UNAUTHORIZED] = {"unauthorized", 125, false},
    [ERROR_NOT_FOUND] = {"not_found", 125, false},
    [ERROR_CONFLICT] = {"conflict", 125, false},
};

const char *error_type_name(enum error_type type)
{
    return types[type].name;
}

int error_type_exit_status(enum error_type type)
{
    return types[type].exit_status;
}

bool error_type_allows_retry(enum error_type type)
{
    return types[type].allows_retry;
}

void error_set(struct error *error, enum error_type type, int cause, const char *format, ...)
{
    /* Formatted aside, since an argument may be the message that is being replaced. */
    struct error made = {.type = type};
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(made.message, sizeof made.message, format, arguments);
    va_end(arguments);
    if (cause) {
        size_t used = strlen(made.message);
        int before = errno;
        errno = cause;
        snprintf(made.message + used, sizeof made.message - used, ": %m");
        errno = before;
    }
    *error = made;
}

void error_set_hint(struct error *error, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(error->hint, sizeof error->hint, format, arguments);
    va_end(arguments);
}
