#include "supervisor/sandbox/copy_back.h"

#include "base/thread.h"
#include "supervisor/sandbox/entry.h"

static bool copy_back(struct pod *pod, bool is_last, int cancel, bool *had_effect, struct error *error)
{
    const struct engine *engine = pod->engine;
    struct mount_changes *changes = &pod->changes;
    if (!engine->collect || !mounts_are_writable(changes->mounts))
        return true;
    if (thread_lock(&pod->copying, cancel) != 0)
        return fail(error, ERROR_CANCELLED, "the call was cancelled");
    int stream = pod_open_stream(pod, &(struct stream_header){STREAM_MACHINE}, error);
    bool is_collected = stream >= 0 && engine->collect_from(stream, is_last, cancel, changes, error);
    if (is_collected && had_effect && changes->count)
        *had_effect = true;
    bool is_applied = is_collected && engine->apply(changes, error);
    mount_changes_drop(changes);
    pthread_mutex_unlock(&pod->copying);
    return is_applied;
}

bool pod_copy_back(struct pod *pod, int cancel, bool *had_effect, struct error *error)
{
    return copy_back(pod, false, cancel, had_effect, error);
}

bool operation_copy_in(const struct operation *operation, struct slice paths, int cancel, struct error *error)
{
    struct pod *pod = operation->pod;
    if (!pod->engine->collect || !paths.length || !pod->container)
        return true;
    int stream = pod_open_stream(pod, &(struct stream_header){STREAM_MACHINE}, error);
    return stream >= 0 && pod->engine->copy_in(stream, pod->changes.mounts, paths, cancel, error);
}

void sandbox_copy_back_last(struct sandbox *sandbox)
{
    struct pod *pod = sandbox->contents.pod;
    if (!pod->engine->collect || !mounts_are_writable(pod->changes.mounts) || !pod->container || pod->is_hibernated ||
        !(atomic_exchange(&pod->has_run_between_calls, false) ||
          (sandbox->is_open && sandbox->layer && mounts_are_private(pod->changes.mounts))))
        return;
    struct operation_entry entry;
    struct error error = {0};
    __attribute__((cleanup(envelope_free))) struct envelope envelope;
    bool had_effect = false;
    if (operation_entry_begin(&entry, sandbox, "copy_back", NULL, &error))
        (void)copy_back(pod, true, -1, &had_effect, &error);
    sandbox_answer(sandbox, &error, &envelope);
    envelope.had_effect = had_effect;
    operation_entry_end(&entry, &envelope);
    const struct failure *failure = &envelope.outcome.failure;
    if (!failure->type)
        return;
    fail(&sandbox->last_copy, failure->type, "what the sandbox's processes last wrote to its mounts may be lost: %s",
         buffer_text(&failure->message));
    error_set_hint(&sandbox->last_copy, "%s", buffer_text(&failure->hint));
}
