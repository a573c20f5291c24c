/* The latest output of a spawned process, addressed by its offset from the first byte, with both streams in the order
 * that they came. Nothing here locks. */
#pragma once

#include "base/buffer.h"

/* It always keeps the last megabyte. The rest is room for what is added at once. */
#define OUTPUT_LOG_SIZE (MEGABYTE + 256 * KILOBYTE)

/* A zeroed struct is empty. */
struct output_log {
    char *bytes;
    char *streams; /* 1 or 2, for each byte */
    uint64_t start;
    uint64_t end;
};

/* Drops the oldest to make room. Without memory, these are dropped too. */
void output_log_add(struct output_log *log, int stream, struct slice bytes);

/* Appends what one stream wrote from `offset` on, which must be kept, and returns that stream. */
int output_log_read(const struct output_log *log, uint64_t offset, size_t most, struct buffer *out);

void output_log_free(struct output_log *log);
