/* All that a sandbox told the world, as a length and a digest for each stream: what a replay must repeat. */
#pragma once

#include <sodium.h>

#include "engine/engine.h"

/* A recording has them in this order. */
enum stream {
    STREAM_RESULT, /* or the error */
    STREAM_STDOUT,
    STREAM_STDERR,
    STREAM_OUTPUTS,
    STREAM_FILES,
    STREAM_CALLS,
    STREAM_MOUNT_CALLS,
    STREAM_COUNT,
};

struct mark {
    uint64_t length;
    uint8_t digest[crypto_hash_sha256_BYTES];
};

struct trace {
    struct trace_stream {
        uint64_t length;
        uint64_t most; /* what comes after this is left out */
        crypto_hash_sha256_state state;
    } streams[STREAM_COUNT];
};

/* With `bounds`, one for each stream, it takes only as much as those have. */
void trace_begin(struct trace *trace, const struct mark *bounds);

/* The runner's bytes are given as whole frames, and their events are ignored. */
void trace_take_event(struct trace *trace, const struct event *event);
void trace_take_frame(struct trace *trace, const struct frame *frame);

bool trace_is_full(const struct trace *trace);
void trace_finish(struct trace *trace, struct mark marks[STREAM_COUNT]);
