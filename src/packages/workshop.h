/* The folder in which one set is made. Its lock makes others who want that set wait, and tells it from a leftover. */
#pragma once

#include "base/buffer.h"
#include "base/error.h"
#include "base/wait.h"

struct workshop {
    int lock;
    struct buffer locked;
    struct buffer path; /* new and empty */
};

#define SCOPED_WORKSHOP __attribute__((cleanup(workshop_close)))

/* Waits its turn at `name` in the folder `parent`, then sweeps away what dead processes left there. `workshop`
 * starts with a `lock` of -1. */
MUST_CHECK bool workshop_open(struct workshop *workshop, const char *parent, const char *name, struct wait wait,
                              struct error *error);

/* Removes the folder, with whatever is still in it. */
void workshop_close(struct workshop *workshop);
