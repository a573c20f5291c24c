/* Who keeps sandboxes, snapshots and policies alive. */
#include "binding.h"

void policy_release(struct policy *policy)
{
    if (!policy || --policy->references)
        return;
    policy->host->library.policy_free(policy->built);
    for (size_t i = 0; i < policy->tool_count; i++) {
        free(policy->tools[i].name);
        free(policy->tools[i].settings);
    }
    free(policy->path);
    free(policy);
}

struct handle *handle_adopt(struct job *job)
{
    struct handle *handle = malloc(sizeof *handle);
    if (!handle)
        return NULL;
    *handle = (struct handle){.host = job->host, 1, job->policy, job->own_sandbox, job->own_snapshot};
    LIST_INSERT_HEAD(&job->host->handles, handle, link);
    job->policy = NULL;
    job->own_sandbox = NULL;
    job->own_snapshot = NULL;
    return handle;
}

void handle_empty(struct handle *handle)
{
    if (!handle->host)
        return;
    handle->host->library.snapshot_free(handle->snapshot);
    handle->host->library.sandbox_free(handle->sandbox);
    policy_release(handle->policy);
    LIST_REMOVE(handle, link);
    *handle = (struct handle){.references = handle->references};
}

void handle_release(struct handle *handle)
{
    if (!handle || --handle->references)
        return;
    struct job *job = handle->host ? job_new(handle->host, FREE) : NULL;
    if (job) {
        job->policy = handle->policy;
        job->own_sandbox = handle->sandbox;
        job->own_snapshot = handle->snapshot;
        LIST_REMOVE(handle, link);
        if (!host_submit(job->host, job))
            job_free(job);
    } else {
        handle_empty(handle);
    }
    free(handle);
}
