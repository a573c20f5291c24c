/* One call of the library, and the output and tool calls that come of it. */
#include <string.h>

#include "binding.h"

/* Past this much, the code waits for its listeners. A piece counts as its bytes and its event. */
#define MAX_UNHEARD (256 * KILOBYTE)

static _Thread_local struct job *current;

static struct event *event_new(enum event_kind kind, size_t index, const char *text, size_t length)
{
    struct event *event = malloc(sizeof *event + length);
    if (event) {
        *event = (struct event){kind, .index = index, .length = length};
        memcpy(event->text, text, length);
    }
    return event;
}

void event_free(struct event *event)
{
    if (event && event->call)
        event->fail(event->call, "it was never answered");
    free(event);
}

struct job *job_new(struct host *host, enum operation operation)
{
    struct job *job = malloc(sizeof *job);
    struct event *done = job ? event_new(EVENT_DONE, 0, "", 0) : NULL;
    if (!done) {
        free(job);
        return NULL;
    }
    *job = (struct job){.host = host, .operation = operation, .done = done};
    done->job = job;
    pthread_mutex_lock(&host->lock);
    LIST_INSERT_HEAD(&host->jobs, job, link);
    pthread_mutex_unlock(&host->lock);
    return job;
}

void job_free(struct job *job)
{
    struct host *host = job->host;
    pthread_mutex_lock(&host->lock);
    LIST_REMOVE(job, link);
    pthread_mutex_unlock(&host->lock);
    product_free(&host->library, &job->own);
    host->library.envelope_free(job->envelope);
    host->library.control_free(job->control);
    handle_release(job->subject);
    handle_release(job->snapshot);
    policy_release(job->policy);
    event_free(job->done);
    free(job->text);
    free(job->destination);
    free(job);
}

void job_on_output(void *context, int stream, const char *bytes, size_t length)
{
    struct job *job = context;
    struct host *host = job->host;
    struct event *event = event_new(EVENT_OUTPUT, (size_t)stream, bytes, length);
    if (!event) {
        host->library.control_cancel(job->control);
        return;
    }
    event->job_id = job->id;
    pthread_mutex_lock(&host->lock);
    while (job->unheard > MAX_UNHEARD && !job->is_cancelled)
        pthread_cond_wait(&host->has_changed, &host->lock);
    job->unheard += sizeof *event + length;
    pthread_mutex_unlock(&host->lock);
    host_post(host, event);
}

/* A task, or code in the background, calls from a thread of the library's. Any job with the same policy has the same
 * tools. */
static int64_t find_caller(const struct policy *policy)
{
    if (current)
        return current->id;
    pthread_mutex_lock(&policy->host->lock);
    struct job *job = LIST_FIRST(&policy->host->jobs);
    while (job && job->served != policy)
        job = LIST_NEXT(job, link);
    int64_t id = job ? job->id : 0;
    pthread_mutex_unlock(&policy->host->lock);
    return id;
}

static void on_tool(void *context, cloche_call *call, const char *arguments, size_t length)
{
    struct tool *tool = context;
    struct host *host = tool->policy->host;
    struct event *event = event_new(EVENT_TOOL, (size_t)(tool - tool->policy->tools), arguments, length);
    if (!event) {
        host->library.call_fail(call, "the host is out of memory");
        return;
    }
    event->job_id = find_caller(tool->policy);
    event->policy_id = tool->policy->id;
    event->call = call;
    event->fail = host->library.call_fail;
    host_post(host, event);
}

static bool build_policy(struct job *job)
{
    const struct library *library = &job->host->library;
    struct policy *policy = job->policy;
    if (!(policy->built = library->policy_new()))
        return false;
    bool is_sound = !policy->path[0] || library->policy_load(policy->built, policy->path);
    for (struct tool *tool = policy->tools; is_sound && tool < policy->tools + policy->tool_count; tool++) {
        if (tool->settings[0])
            is_sound = library->policy_add_tool(policy->built, tool->name, tool->settings, on_tool, tool);
        else
            library->policy_on_approval(policy->built, on_tool, tool);
    }
    if (!is_sound)
        job->policy_error = library->policy_error(policy->built);
    return is_sound;
}

static cloche_envelope *call_library(struct job *job)
{
    if (job->operation == FREE) {
        product_free(&job->host->library, &job->own);
        return NULL;
    }
    struct product subject = job->subject ? job->subject->held : (struct product){0};
    struct operands operands = {
        .runtime = job->host->runtime,
        .sandbox = subject.sandbox,
        .snapshot = job->snapshot ? job->snapshot->held.snapshot : NULL,
        .text = job->text,
        .length = job->length,
        .data = job->destination ? job->destination : job->data,
        .data_length = job->data_length,
        .new_sandbox = &job->own.sandbox,
        .new_snapshot = &job->own.snapshot,
        .process = job->process,
        .numbers = {job->numbers[0], job->numbers[1]},
        .file = subject.file,
        .watch = subject.watch,
        .new_file = &job->own.file,
        .new_watch = &job->own.watch,
    };
    return library_perform(&job->host->library, job->operation, &operands, job->control);
}

static void serve(struct job *job, const struct policy *policy)
{
    pthread_mutex_lock(&job->host->lock);
    job->served = policy;
    pthread_mutex_unlock(&job->host->lock);
    current = policy ? job : NULL;
}

void job_perform(struct job *job)
{
    if (job->policy && job->control) {
        if (!job->policy->built && !build_policy(job))
            return;
        job->host->library.control_set_policy(job->control, job->policy->built);
    }
    serve(job, job->operation <= LIVE_RUN ? job->policy : NULL);
    job->envelope = call_library(job);
    serve(job, NULL);
}
