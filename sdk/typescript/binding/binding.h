/* The Node-API addon: it makes each call of libcloche on a thread of its own, and tells JavaScript what came of it.
 * libuv's threads are not used, since there are four, and a run may wait for a tool that needs one or starts a run.
 *
 * Handles and policies are counted and listed on JavaScript's thread alone. src/binding.ts gives the addon's types. */
#pragma once

#include <pthread.h>
#include <sys/queue.h>

#define NAPI_VERSION 8
#include <node_api.h>

#include "../../library.h"
#include "base/scope.h"

/* In the order of src/binding.ts. */
enum event_kind {
    EVENT_DONE,
    EVENT_OUTPUT,
    EVENT_TOOL
};

struct tool {
    struct policy *policy;
    char *name;
    char *settings; /* empty for onApproval, which is called as a tool is */
};

/* A run, or a sandbox with its copies and snapshots, shares one. The first job that has it builds it. */
struct policy {
    struct host *host;
    size_t references;
    int64_t id; /* of the job that it came with */
    cloche_policy *built;
    char *path;
    size_t tool_count;
    struct tool tools[];
};

/* What a call can make. At most one is set. */
struct product {
    cloche_sandbox *sandbox;
    cloche_snapshot *snapshot;
    cloche_file *file;
    cloche_watch *watch;
};

/* Jobs hold it, and so does its JavaScript value. */
struct handle {
    LIST_ENTRY(handle) link;
    struct host *host; /* NULL once what it held is freed */
    size_t references;
    struct policy *policy;
    struct product held;
};

struct event {
    enum event_kind kind;
    int64_t job_id;    /* 0 for a tool that is called between runs */
    int64_t policy_id; /* a tool's */
    struct job *job;   /* if it is done */
    size_t index;      /* of the stream or the tool */
    cloche_call *call; /* until it is answered */
    __typeof__(cloche_call_fail) *fail;
    size_t length;
    char text[];
};

struct job {
    LIST_ENTRY(job) link;
    STAILQ_ENTRY(job) queue_link;
    struct host *host;
    int64_t id;
    enum operation operation;
    char *text; /* a request or a path */
    size_t length;
    char *destination; /* of a move */
    uint64_t process;
    int64_t numbers[2];
    void *data; /* to write, which `data_owner` keeps */
    size_t data_length;
    napi_ref data_owner;
    struct handle *subject;
    struct handle *snapshot;
    struct policy *policy;
    cloche_control *control;
    struct event *done;

    /* Under the host's lock. */
    const struct policy *served; /* while its code can call tools */
    size_t unheard;
    bool is_cancelled;

    cloche_envelope *envelope;
    const char *policy_error;
    struct product own; /* made, or to be freed */
};

/* One for the main thread, and one for each worker thread. */
struct host {
    struct library library;
    cloche_runtime *runtime; /* NULL once closed */
    napi_threadsafe_function events;
    size_t awaited;
    LIST_HEAD(, handle) handles;

    pthread_mutex_t lock;
    pthread_cond_t has_work;
    pthread_cond_t has_changed; /* output was heard, a job was cancelled, or a thread ended */
    LIST_HEAD(, job) jobs;
    STAILQ_HEAD(, job) queue;
    size_t queued;
    size_t threads;
    size_t idle;
    bool is_closing;
};

/* host.c */

/* Returns NULL, and why in `problem`, if it fails. */
struct host *host_open(const char *path, const char **problem);
/* Cancels every job, waits for them, and frees all but `host` itself. */
void host_close(struct host *host);
MUST_CHECK bool host_submit(struct host *host, struct job *job);
/* Lets a job's output flow again: `heard` more has been taken, or it is cancelled. */
void host_nudge(struct host *host, int64_t job_id, size_t heard, bool cancel);
void host_post(struct host *host, struct event *event);

/* job.c */

struct job *job_new(struct host *host, enum operation operation);
void job_perform(struct job *job);
void job_on_output(void *context, int stream, const char *bytes, size_t length);
void job_free(struct job *job);
void event_free(struct event *event);

/* handle.c */

void product_free(const struct library *library, struct product *product);
/* Takes over what `job` has made. */
struct handle *handle_adopt(struct job *job);
/* The last to let go frees what it holds: on another thread, if that may take time. */
void handle_release(struct handle *handle);
/* Frees what it holds, here and now. */
void handle_empty(struct handle *handle);
void policy_release(struct policy *policy);

/* events.c */

void events_deliver(napi_env env, napi_value listener, void *context, void *data);
