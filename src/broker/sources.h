/* Serves the source modules beside a run's `file`.
 *
 * The runner finds the imports, since parsing is a guest's work, and asks for each before any of the code has run.
 * Whatever it asks, it gets only source of its own language from beneath the file's folder: no data, no name that
 * starts with a dot, and nothing that a link would add. */
#pragma once

#include "broker/broker.h"

/* The modules that were served, for a plan to freeze. */
struct gathering {
    pthread_mutex_t lock;
    struct buffer members; /* of a JSON object: path to contents */
    struct error error;
};

void sources_serve(struct host_call *call);

/* The same for a compiler, whose imports the supervisor finds. It fails as sources_read() does. */
MUST_CHECK bool sources_find(const struct broker *broker, struct slice path, struct buffer *text, struct error *error);

/* Reads the module at `path`, which ends in a NUL, from the folder of `file`. One that is missing or may not be read is
 * a task error. */
MUST_CHECK bool sources_read(struct slice file, struct slice path, enum language language, struct buffer *text,
                             struct error *error);
