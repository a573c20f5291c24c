/* What lies behind the handles that the api*.c files share. */
#pragma once

#include "cloche.h"
#include "supervisor/supervisor.h"

struct cloche_runtime {
    struct supervisor supervisor;
};

struct cloche_control {
    struct run_options options;
};

struct cloche_envelope {
    struct buffer json;
    struct buffer data;
    bool success;
    enum error_type error_type;
};

static inline const struct run_options *api_options(const cloche_control *control)
{
    static const struct run_options none = {.cancel = -1};
    return control ? &control->options : &none;
}

/* Each writes the envelope out, and the second frees it. NULL without memory. */
cloche_envelope *api_write(const struct envelope *envelope);
cloche_envelope *api_answer(struct envelope *envelope);
