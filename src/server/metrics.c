#include "server/metrics.h"

#include <inttypes.h>

#include "base/clock.h"

static const struct {
    uint64_t most;
    const char *label;
} buckets[BUCKET_COUNT] = {
    {MILLISECOND, "0.001"}, {10 * MILLISECOND, "0.01"}, {100 * MILLISECOND, "0.1"}, {SECOND, "1"},
    {10 * SECOND, "10"},    {60 * SECOND, "60"},        {600 * SECOND, "600"},      {NEVER, "+Inf"},
};

static const struct {
    enum resource resource;
    const char *name;
    const char *limit_name;
    const char *help;
} gauges[] = {
    {RESOURCE_JOBS, "jobs", "jobs_limit", "Job slots in use"},
    {RESOURCE_QUEUE, "queued", "queued_limit", "Requests that are queued, or parked for approval"},
    {RESOURCE_SANDBOXES, "sandboxes", "sandboxes_limit", "Live sandboxes and snapshots"},
    {RESOURCE_MEMORY, "memory_bytes", "memory_limit_bytes", "Memory charged to calls and sandboxes"},
    {RESOURCE_BODIES, "body_bytes", "body_limit_bytes", "Large bodies that are being held"},
    {RESOURCE_TENANTS, "tenants", "tenants_limit", "Tokens that have workers or work"},
};

void metrics_count_answer(struct metrics *metrics, int status)
{
    metrics->answers[status % STATUS_COUNT]++;
}

void metrics_count_run(struct metrics *metrics, enum error_type outcome, uint64_t duration)
{
    size_t bucket = 0;
    while (duration > buckets[bucket].most)
        bucket++;
    metrics->runs[outcome % OUTCOME_COUNT]++;
    metrics->durations[bucket]++;
    metrics->total_duration += duration;
}

static void introduce(struct buffer *out, const char *name, const char *type, const char *help)
{
    buffer_format(out, "# HELP cloche_%s %s\n# TYPE cloche_%s %s\n", name, help, name, type);
}

static void write_gauge(struct buffer *out, const char *name, const char *help, uint64_t value)
{
    introduce(out, name, "gauge", help);
    buffer_format(out, "cloche_%s %" PRIu64 "\n", name, value);
}

static void write_runs(const struct metrics *metrics, struct buffer *out)
{
    introduce(out, "runs_total", "counter", "Runs and calls to live sandboxes, by success or error type");
    for (size_t type = 0; type < OUTCOME_COUNT; type++)
        if (type == ERROR_NONE || metrics->runs[type])
            buffer_format(out, "cloche_runs_total{outcome=\"%s\"} %" PRIu64 "\n",
                          type ? error_type_name((enum error_type)type) : "success", (uint64_t)metrics->runs[type]);
    introduce(out, "run_duration_seconds", "histogram", "From leaving the queue to the envelope");
    uint64_t count = 0;
    for (size_t i = 0; i < BUCKET_COUNT; i++) {
        count += metrics->durations[i];
        buffer_format(out, "cloche_run_duration_seconds_bucket{le=\"%s\"} %" PRIu64 "\n", buckets[i].label, count);
    }
    uint64_t total = metrics->total_duration;
    buffer_format(out, "cloche_run_duration_seconds_sum %" PRIu64 ".%09" PRIu64 "\n", total / SECOND, total % SECOND);
    buffer_format(out, "cloche_run_duration_seconds_count %" PRIu64 "\n", count);
}

void metrics_write(const struct metrics *metrics, struct admission *admission, struct buffer *out)
{
    introduce(out, "http_responses_total", "counter", "Answers, by HTTP status");
    for (size_t status = 0; status < STATUS_COUNT; status++)
        if (metrics->answers[status])
            buffer_format(out, "cloche_http_responses_total{code=\"%zu\"} %" PRIu64 "\n", status,
                          (uint64_t)metrics->answers[status]);
    write_runs(metrics, out);
    write_gauge(out, "connections", "Open connections", metrics->connections);
    struct account total = admission_total(admission);
    for (size_t i = 0; i < COUNT_OF(gauges); i++) {
        write_gauge(out, gauges[i].name, gauges[i].help, total.used[gauges[i].resource]);
        write_gauge(out, gauges[i].limit_name, "The cap on the above", admission->caps[gauges[i].resource]);
    }
}
