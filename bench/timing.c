/* Times runs through the C API: a fresh sandbox, the code, and verified teardown.
 *
 *     timing latency COUNT PAUSE_MS RESULT < requests    prints each run's milliseconds, one a line
 *     timing rate COUNT THREADS RESULT < requests        prints runs a second
 *
 * The requests, one a line, are taken in turn. Every run must succeed with RESULT. It may call the tool "one". */
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>

#include "base/clock.h"
#include "base/file.h"
#include "cloche.h"

#define MAX_REQUESTS 4096
#define MAX_THREADS 1024
#define WARM_UP 50

struct work {
    cloche_runtime *runtime;
    cloche_control *control;
    struct slice requests[MAX_REQUESTS];
    size_t request_count;
    struct buffer wanted;
    size_t count;
    atomic_size_t next;
};

static uint64_t run_once(struct work *work, size_t index)
{
    struct slice request = work->requests[index % work->request_count];
    uint64_t start = clock_now();
    cloche_envelope *envelope = cloche_run(work->runtime, request.data, request.length, work->control);
    uint64_t elapsed = clock_now() - start;
    const char *json = envelope ? cloche_envelope_json(envelope, NULL) : "no envelope";
    if (!strstr(json, work->wanted.data) || !strstr(json, "\"teardown\":\"verified\"")) {
        fprintf(stderr, "a run went wrong: %s\n", json);
        exit(1);
    }
    cloche_envelope_free(envelope);
    return elapsed;
}

static void print_latencies(struct work *work, uint64_t pause)
{
    for (size_t i = 0; i < WARM_UP; i++)
        run_once(work, i);
    for (size_t i = 0; i < work->count; i++) {
        struct timespec rest = clock_timespec(pause);
        if (pause)
            nanosleep(&rest, NULL);
        printf("%f\n", (double)run_once(work, WARM_UP + i) / (double)MILLISECOND);
    }
}

static void *run_share(void *context)
{
    struct work *work = context;
    for (size_t i = 0; (i = atomic_fetch_add(&work->next, 1)) < work->count;)
        run_once(work, i);
    return NULL;
}

static void print_rate(struct work *work, size_t thread_count)
{
    pthread_t threads[MAX_THREADS];
    uint64_t start = clock_now();
    for (size_t i = 0; i < thread_count; i++)
        if (pthread_create(&threads[i], NULL, run_share, work) != 0)
            exit(1);
    for (size_t i = 0; i < thread_count; i++)
        pthread_join(threads[i], NULL);
    printf("%f\n", (double)work->count * (double)SECOND / (double)(clock_now() - start));
}

static void answer_one(void *context, cloche_call *call, const char *arguments, size_t length)
{
    (void)context, (void)arguments, (void)length;
    cloche_call_return(call, "1", 1);
}

int main(int argc, char **argv)
{
    static struct work work;
    SCOPED_BUFFER struct buffer text = {0};
    struct error error;
    if (argc != 5 || !file_read_from(STDIN_FILENO, "the requests", GIGABYTE, -1, &text, &error) || !text.length)
        return 2;
    for (struct slice rest = buffer_slice(&text); rest.length && work.request_count < MAX_REQUESTS;)
        work.requests[work.request_count++] = slice_split(&rest, '\n');
    buffer_format(&work.wanted, "\"success\":true,\"result\":%s,", argv[4]);
    work.count = strtoul(argv[2], NULL, 10);
    work.runtime = cloche_runtime_new();
    work.control = cloche_control_new();
    cloche_policy *policy = cloche_policy_new();
    if (!work.runtime || !work.control || !policy || work.wanted.failed ||
        !cloche_policy_add_tool(policy, "one", "{\"effect\": \"read\"}", answer_one, NULL))
        return 1;
    cloche_control_set_policy(work.control, policy);
    size_t setting = strtoul(argv[3], NULL, 10);
    if (strcmp(argv[1], "rate") == 0)
        print_rate(&work, smaller(setting, MAX_THREADS));
    else
        print_latencies(&work, setting * MILLISECOND);
    cloche_runtime_free(work.runtime);
    cloche_control_free(work.control);
    cloche_policy_free(policy);
    return 0;
}
