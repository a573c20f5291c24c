/* Counts for Prometheus. They are totals for the whole server: no label names a token, a run or a route. */
#pragma once

#include <stdatomic.h>

#include "server/admission.h"

#define STATUS_COUNT 600
#define OUTCOME_COUNT 32
#define BUCKET_COUNT 8

struct metrics {
    atomic_uint_fast64_t connections;
    atomic_uint_fast64_t answers[STATUS_COUNT];
    atomic_uint_fast64_t runs[OUTCOME_COUNT];
    atomic_uint_fast64_t durations[BUCKET_COUNT];
    atomic_uint_fast64_t total_duration;
};

void metrics_count_answer(struct metrics *metrics, int status);
void metrics_count_run(struct metrics *metrics, enum error_type outcome, uint64_t duration);
void metrics_write(const struct metrics *metrics, struct admission *admission, struct buffer *out);
