/* The library, its runtime, and the threads that call it. No job waits for a thread: one is started if none is idle. */
#include <dlfcn.h>
#include <string.h>
#include <time.h>

#include "base/thread.h"
#include "binding.h"

#define IDLE_SECONDS 10

/* It is never unloaded: buffers and tool calls can outlast the host. */
static bool load(struct library *library, const char *path)
{
    static const struct {
        const char *name;
        size_t offset;
    } functions[] = {
#define ROW(name) {"cloche_" #name, offsetof(struct library, name)},
        LIBRARY_FUNCTIONS(ROW)
#undef ROW
    };
    void *object = dlopen(path, RTLD_NOW | RTLD_LOCAL);
    if (!object)
        return false;
    for (size_t i = 0; i < COUNT_OF(functions); i++) {
        void *address = dlsym(object, functions[i].name);
        if (!address)
            return false;
        memcpy((char *)library + functions[i].offset, (void *)&address, sizeof address);
    }
    return true;
}

struct host *host_open(const char *path, const char **problem)
{
    struct library library = {0};
    if (!load(&library, path)) {
        *problem = dlerror();
        return NULL;
    }
    struct host *host = malloc(sizeof *host);
    cloche_runtime *runtime = host ? library.runtime_new() : NULL;
    if (!runtime) {
        free(host);
        *problem = "memory or descriptors have run out";
        return NULL;
    }
    *host = (struct host){library, runtime, .lock = PTHREAD_MUTEX_INITIALIZER, .has_work = PTHREAD_COND_INITIALIZER,
                          .has_changed = PTHREAD_COND_INITIALIZER};
    STAILQ_INIT(&host->queue);
    return host;
}

void host_post(struct host *host, struct event *event)
{
    if (napi_call_threadsafe_function(host->events, event, napi_tsfn_nonblocking) != napi_ok)
        event_free(event);
}

/* Returns NULL when the thread is no longer wanted, and has then been counted out. */
static struct job *await_job(struct host *host)
{
    struct timespec deadline;
    clock_gettime(CLOCK_REALTIME, &deadline);
    deadline.tv_sec += IDLE_SECONDS;
    pthread_mutex_lock(&host->lock);
    while (!host->queued && !host->is_closing && pthread_cond_timedwait(&host->has_work, &host->lock, &deadline) == 0) {
    }
    struct job *job = STAILQ_FIRST(&host->queue);
    host->idle--;
    if (job) {
        STAILQ_REMOVE_HEAD(&host->queue, queue_link);
        host->queued--;
    } else {
        host->threads--;
        pthread_cond_broadcast(&host->has_changed);
    }
    pthread_mutex_unlock(&host->lock);
    return job;
}

static void *work(void *context)
{
    struct host *host = context;
    for (struct job *job = NULL; (job = await_job(host));) {
        job_perform(job);
        struct event *done = job->done;
        job->done = NULL;
        /* Before the answer, so that the caller's next job does not start another thread. */
        pthread_mutex_lock(&host->lock);
        host->idle++;
        pthread_mutex_unlock(&host->lock);
        host_post(host, done);
    }
    return NULL;
}

bool host_submit(struct host *host, struct job *job)
{
    pthread_mutex_lock(&host->lock);
    pthread_t thread;
    if (host->idle <= host->queued && thread_start(&thread, work, host)) {
        pthread_detach(thread);
        host->threads++;
        host->idle++;
    }
    bool has_thread = host->idle > host->queued;
    if (has_thread) {
        STAILQ_INSERT_TAIL(&host->queue, job, queue_link);
        host->queued++;
    }
    pthread_mutex_unlock(&host->lock);
    pthread_cond_signal(&host->has_work);
    return has_thread;
}

static void cancel_job(struct job *job)
{
    job->is_cancelled = true;
    if (job->control)
        job->host->library.control_cancel(job->control);
}

void host_nudge(struct host *host, int64_t job_id, size_t heard, bool cancel)
{
    pthread_mutex_lock(&host->lock);
    struct job *job = LIST_FIRST(&host->jobs);
    while (job && job->id != job_id)
        job = LIST_NEXT(job, link);
    if (job)
        job->unheard -= smaller(heard, job->unheard);
    if (job && cancel)
        cancel_job(job);
    pthread_mutex_unlock(&host->lock);
    pthread_cond_broadcast(&host->has_changed);
}

void host_close(struct host *host)
{
    if (!host->runtime)
        return;
    pthread_mutex_lock(&host->lock);
    host->is_closing = true;
    for (struct job *job = LIST_FIRST(&host->jobs); job; job = LIST_NEXT(job, link))
        cancel_job(job);
    pthread_cond_broadcast(&host->has_work);
    pthread_cond_broadcast(&host->has_changed);
    while (host->threads)
        pthread_cond_wait(&host->has_changed, &host->lock);
    pthread_mutex_unlock(&host->lock);

    while (!LIST_EMPTY(&host->handles))
        handle_empty(LIST_FIRST(&host->handles));
    while (!LIST_EMPTY(&host->jobs))
        job_free(LIST_FIRST(&host->jobs));
    host->library.runtime_free(host->runtime);
    host->runtime = NULL;
}
