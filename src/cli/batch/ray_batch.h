/* A batch whose requests run on a Ray cluster. */
#pragma once

#include "cli/batch/progress.h"
#include "cli/batch/ray_driver.h"
#include "cli/lines.h"
#include "model/json.h"

struct ray_batch {
    struct ray_settings settings;
    const char *folder; /* the helpers' */
    struct lines *input;
    yyjson_val *defaults;
    int output;
    struct progress *progress;
};

/* Answers the rest of the input, in order. To stop early it signals the input's `cancel`. */
MUST_CHECK bool ray_batch_answer(const struct ray_batch *batch, struct error *error);
