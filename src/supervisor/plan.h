/* Everything that an attempt needs, worked out once for all the attempts of a run. */
#pragma once

#include "source/source.h"
#include "source/typescript.h"
#include "wire/holder.h"

struct plan {
    struct request request;
    struct source source;
    struct compiled compiled;
    struct buffer arguments;
    struct buffer environment;
    struct launch launch;
    struct buffer run_frame;
};

/* Fills in what follows `compiled`, from the three members that come first. */
MUST_CHECK bool plan_complete(struct plan *plan, struct error *error);
void plan_free(struct plan *plan);
