/* Saves what a run left: each rich output as display-N.EXTENSION, and its files beneath a new folder, output.
 *
 * The guest chooses no name outside that new folder. A name that is taken gets the next number, so nothing is
 * overwritten and no link is followed. */
#pragma once

#include "model/envelope.h"

/* A zeroed struct stands for a new private folder under TMPDIR, made only if there is something to save. */
struct saving {
    struct buffer path;
    int folder; /* open if there is a path */
};

/* Opens the folder, making it if need be. It is done before the run, which may be able to rename it. */
MUST_CHECK bool saving_open(struct saving *saving, const char *path, struct error *error);

/* Says on stderr where each thing went. */
MUST_CHECK bool saving_write(struct saving *saving, const struct outcome *outcome, struct error *error);

/* Says on stderr which files did not come back. */
void saving_name_omitted(const struct outcome *outcome);

void saving_close(struct saving *saving);
