/* Who keeps sandboxes, snapshots, open files, watches and policies alive. */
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

void product_free(const struct library *library, struct product *product)
{
    library->file_free(product->file);
    library->watch_free(product->watch);
    library->snapshot_free(product->snapshot);
    library->sandbox_free(product->sandbox);
    *product = (struct product){0};
}

struct handle *handle_adopt(struct job *job)
{
    struct handle *handle = malloc(sizeof *handle);
    if (!handle)
        return NULL;
    *handle = (struct handle){.host = job->host, 1, job->policy, job->own};
    LIST_INSERT_HEAD(&job->host->handles, handle, link);
    job->policy = NULL;
    job->own = (struct product){0};
    return handle;
}

void handle_empty(struct handle *handle)
{
    if (!handle->host)
        return;
    product_free(&handle->host->library, &handle->held);
    policy_release(handle->policy);
    LIST_REMOVE(handle, link);
    *handle = (struct handle){.references = handle->references};
}

void handle_release(struct handle *handle)
{
    if (!handle || --handle->references)
        return;
    struct job *job = handle->held.sandbox || handle->held.snapshot ? job_new(handle->host, FREE) : NULL;
    if (job) {
        job->policy = handle->policy;
        job->own = handle->held;
        LIST_REMOVE(handle, link);
        if (!host_submit(job->host, job))
            job_free(job);
    } else {
        handle_empty(handle);
    }
    free(handle);
}
