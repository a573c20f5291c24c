/* The Python process that takes a batch to a Ray cluster: cloche/_ray_command.py, which says what its socket carries.
 */
#pragma once

#include <sys/types.h>

#include "base/error.h"

struct ray_settings {
    const char *address;
    const char *supervisor; /* NULL for none */
    uint64_t jobs;          /* 0 for all that the cluster can run */
};

struct ray_driver {
    pid_t pid;
    int socket;
    int lifeline;
};

/* `folder` is the helpers'. */
MUST_CHECK bool ray_driver_start(struct ray_driver *driver, struct ray_settings settings, const char *folder,
                                 struct error *error);

/* Sets the error that a line of "!" gives, and returns false. */
bool ray_driver_read_refusal(struct slice line, struct error *error);

/* Lets it leave the cluster, and kills it if it does not. */
void ray_driver_end(struct ray_driver *driver);
