/* Recent scans, so that source which comes again needs no helper. Safe to use from many threads. */
#pragma once

#include <pthread.h>

#include "source/scan_order.h"

#define SCAN_HASH_SIZE 32
#define SCAN_MEMORY_SLOTS 256

/* The findings hold for the same order, as long as its questions get the same answers. */
struct scan_record {
    uint8_t order[SCAN_HASH_SIZE];
    struct buffer questions; /* as fields: each one's frame type, and its name */
    uint8_t answers[SCAN_HASH_SIZE];
    struct findings findings;
};

struct scan_memory {
    pthread_mutex_t lock;
    struct scan_record *slots; /* NULL until the first is kept */
};

/* Replaces `hash` with that of itself and `bytes`. */
void scan_hash_add(uint8_t *hash, struct slice bytes);

/* Fills in the rest of a record that has only its `order`. The caller frees the questions. */
MUST_CHECK bool scan_memory_find(struct scan_memory *memory, struct scan_record *record);

/* Keeps a copy, unless that would be large. */
void scan_memory_keep(struct scan_memory *memory, const struct scan_record *record);
void scan_memory_free(struct scan_memory *memory);
