/* The live sandboxes of include/cloche.h. A sandbox and a snapshot are each a struct sandbox. */
#include "api_types.h"
#include "supervisor/sandbox/review.h"

static cloche_envelope *answer_with(struct sandbox **made, struct envelope *envelope)
{
    cloche_envelope *answer = api_answer(envelope);
    if (!answer && *made) {
        sandbox_free(*made);
        *made = NULL;
    }
    return answer;
}

static void say_resumed(const struct sandbox *sandbox, struct envelope *envelope)
{
    if (!sandbox || !sandbox_is_persistent(sandbox))
        return;
    buffer_clear(&envelope->outcome.result);
    buffer_append_byte(&envelope->outcome.result, '{');
    json_put_text(&envelope->outcome.result, "resumed", slice_of(sandbox_resumed(sandbox)));
    buffer_append_byte(&envelope->outcome.result, '}');
    buffer_clear(&envelope->written);
}

cloche_envelope *cloche_sandbox_open(cloche_runtime *runtime, const char *settings, size_t length,
                                     const cloche_control *control, cloche_sandbox **sandbox)
{
    struct envelope envelope;
    struct sandbox *live =
        sandbox_open(&runtime->supervisor, (struct slice){settings, length}, api_options(control), &envelope);
    say_resumed(live, &envelope);
    cloche_envelope *answer = answer_with(&live, &envelope);
    *sandbox = (cloche_sandbox *)live;
    return answer;
}

const char *cloche_sandbox_id(const cloche_sandbox *sandbox)
{
    return sandbox_id((const struct sandbox *)sandbox);
}

cloche_envelope *cloche_sandbox_run(cloche_sandbox *sandbox, const char *request, size_t length,
                                    const cloche_control *control)
{
    struct envelope envelope;
    sandbox_run((struct sandbox *)sandbox, (struct slice){request, length}, api_options(control), &envelope);
    return api_answer(&envelope);
}

cloche_envelope *cloche_sandbox_exec(cloche_sandbox *sandbox, const char *request, size_t length,
                                     const cloche_control *control)
{
    struct envelope envelope;
    sandbox_exec((struct sandbox *)sandbox, (struct slice){request, length}, api_options(control), &envelope);
    return api_answer(&envelope);
}

cloche_envelope *cloche_sandbox_fork(cloche_sandbox *sandbox, const cloche_control *control, cloche_sandbox **copy)
{
    struct envelope envelope;
    struct sandbox *live = sandbox_copy((struct sandbox *)sandbox, false, api_options(control), &envelope);
    cloche_envelope *answer = answer_with(&live, &envelope);
    *copy = (cloche_sandbox *)live;
    return answer;
}

cloche_envelope *cloche_sandbox_snapshot(cloche_sandbox *sandbox, const cloche_control *control,
                                         cloche_snapshot **snapshot)
{
    struct envelope envelope;
    struct sandbox *live = sandbox_copy((struct sandbox *)sandbox, true, api_options(control), &envelope);
    cloche_envelope *answer = answer_with(&live, &envelope);
    *snapshot = (cloche_snapshot *)live;
    return answer;
}

cloche_envelope *cloche_sandbox_restore(cloche_sandbox *sandbox, const cloche_snapshot *snapshot,
                                        const cloche_control *control)
{
    struct envelope envelope;
    sandbox_restore((struct sandbox *)sandbox, (struct sandbox *)snapshot, api_options(control), &envelope);
    return api_answer(&envelope);
}

cloche_envelope *cloche_sandbox_restart(cloche_sandbox *sandbox, const cloche_control *control)
{
    struct envelope envelope;
    sandbox_restart((struct sandbox *)sandbox, api_options(control), &envelope);
    return api_answer(&envelope);
}

cloche_envelope *cloche_sandbox_attach(cloche_runtime *runtime, const char *id, const cloche_control *control,
                                       cloche_sandbox **sandbox)
{
    struct envelope envelope;
    struct sandbox *live = sandbox_attach(&runtime->supervisor, slice_of(id), api_options(control), &envelope);
    say_resumed(live, &envelope);
    cloche_envelope *answer = answer_with(&live, &envelope);
    *sandbox = (cloche_sandbox *)live;
    return answer;
}

cloche_envelope *cloche_sandbox_resume(cloche_sandbox *sandbox)
{
    struct envelope envelope;
    struct error error = {0};
    bool is_resumed = sandbox_resume((struct sandbox *)sandbox, &error);
    sandbox_answer((struct sandbox *)sandbox, is_resumed ? &(struct error){0} : &error, &envelope);
    say_resumed(is_resumed ? (struct sandbox *)sandbox : NULL, &envelope);
    return api_answer(&envelope);
}

static cloche_envelope *review(cloche_sandbox *sandbox, enum review_action action, struct slice request,
                               const cloche_control *control)
{
    struct envelope envelope;
    sandbox_review((struct sandbox *)sandbox, action, request, api_options(control), &envelope);
    return api_answer(&envelope);
}

cloche_envelope *cloche_sandbox_changes(cloche_sandbox *sandbox, const char *request, size_t length,
                                        const cloche_control *control)
{
    return review(sandbox, REVIEW_LIST, (struct slice){request, length}, control);
}

cloche_envelope *cloche_sandbox_diff(cloche_sandbox *sandbox, const char *request, size_t length,
                                     const cloche_control *control)
{
    return review(sandbox, REVIEW_DIFF, (struct slice){request, length}, control);
}

cloche_envelope *cloche_sandbox_apply(cloche_sandbox *sandbox, const char *request, size_t length,
                                      const cloche_control *control)
{
    return review(sandbox, REVIEW_APPLY, (struct slice){request, length}, control);
}

cloche_envelope *cloche_sandbox_discard(cloche_sandbox *sandbox, const char *request, size_t length,
                                        const cloche_control *control)
{
    return review(sandbox, REVIEW_DISCARD, (struct slice){request, length}, control);
}

cloche_envelope *cloche_sandbox_pause(cloche_sandbox *sandbox)
{
    struct envelope envelope;
    sandbox_pause((struct sandbox *)sandbox, &envelope);
    return api_answer(&envelope);
}

cloche_envelope *cloche_sandbox_delete(cloche_sandbox *sandbox)
{
    struct envelope envelope;
    sandbox_delete((struct sandbox *)sandbox, &envelope);
    return api_answer(&envelope);
}

cloche_envelope *cloche_sandbox_close(cloche_sandbox *sandbox)
{
    struct envelope envelope;
    sandbox_close((struct sandbox *)sandbox, &envelope);
    return api_answer(&envelope);
}

void cloche_sandbox_free(cloche_sandbox *sandbox)
{
    if (sandbox)
        sandbox_free((struct sandbox *)sandbox);
}

void cloche_snapshot_free(cloche_snapshot *snapshot)
{
    cloche_sandbox_free((cloche_sandbox *)snapshot);
}
