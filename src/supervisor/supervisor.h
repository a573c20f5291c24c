/* The supervisor: a run's life from request to envelope. It runs on its caller's thread, and starts none. */
#pragma once

#include "confine/pool.h"
#include "engine/engine.h"
#include "model/envelope.h"

/* Shared by threads. It holds the idle workers and compilers. */
struct supervisor {
    char *folder;
    const struct engine *engine;
    struct engine_state *engine_state;
    struct pool compilers;
};

/* Starts no process. False if memory ran out. */
MUST_CHECK bool supervisor_open(struct supervisor *supervisor);
void supervisor_close(struct supervisor *supervisor);

/* `stream` is 1 or 2. */
typedef void output_handler(void *context, int stream, const char *bytes, size_t length);

struct run_options {
    struct request_layers layers;
    int cancel; /* as in struct wait */
    output_handler *on_output;
    void *context;
};

/* Always gives an envelope, which the caller frees. */
void supervisor_run(struct supervisor *supervisor, struct slice request, const struct run_options *options,
                    struct envelope *envelope);

/* The envelope of a request that could not even be read. */
void supervisor_refuse(const struct error *error, struct envelope *envelope);
