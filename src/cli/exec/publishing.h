/* The ports of `cloche exec --port`. Each has a thread that waits for a listener, and then says the port's URL. */
#pragma once

#include <pthread.h>

#include "supervisor/sandbox/sandbox.h"

#define MAX_PUBLISHED_PORTS 16

struct publishing {
    struct sandbox *sandbox;
    const char *line_end; /* before the newline: a raw terminal needs a carriage return */
    int stop;
    struct published_port {
        const struct publishing *publishing;
        uint16_t number;
        pthread_t thread;
    } ports[MAX_PUBLISHED_PORTS];
    size_t count;
    size_t started;
};

/* Reads the flag's values into a zeroed struct. */
MUST_CHECK bool publishing_read(struct publishing *publishing, yyjson_val *ports, struct error *error);

/* Stop it whether or not this succeeds. The ports that have been published stay so until the sandbox is closed. */
MUST_CHECK bool publishing_start(struct publishing *publishing, struct sandbox *sandbox, bool is_raw,
                                 struct error *error);
void publishing_stop(struct publishing *publishing);
