/* A tool of the C API. Its handler may answer at once, or later from any thread, even after the run has ended.
 * So the handle is shared, and freed by whichever side lets go of it last. */
#include <poll.h>
#include <sys/eventfd.h>

#include "broker/tool.h"
#include "model/secrets/scrub.h"

struct cloche_call {
    pthread_mutex_t lock;
    int references;
    int signal; /* made only if someone has to wait */
    bool is_answered;
    bool has_failed;
    const char *tool; /* its name, while the handler runs */
    struct buffer arguments;
    struct buffer answer;
};

void callback_release(struct cloche_call *callback)
{
    if (!callback)
        return;
    pthread_mutex_lock(&callback->lock);
    bool is_last = --callback->references == 0;
    pthread_mutex_unlock(&callback->lock);
    if (!is_last)
        return;
    close_fd(&callback->signal);
    buffer_free(&callback->arguments);
    buffer_free(&callback->answer);
    free(callback);
}

static void answer(struct cloche_call *callback, struct slice text, bool has_failed)
{
    pthread_mutex_lock(&callback->lock);
    buffer_append(&callback->answer, slice_first(text, MAX_VALUE_SIZE + 1));
    callback->is_answered = true;
    callback->has_failed = has_failed;
    if (callback->signal >= 0)
        eventfd_write(callback->signal, 1);
    pthread_mutex_unlock(&callback->lock);
    callback_release(callback);
}

void cloche_call_return(cloche_call *call, const char *json, size_t length)
{
    bool fits = length <= MAX_VALUE_SIZE;
    answer(call, fits ? (struct slice){json, length} : slice_of("its result is larger than the limit of 16 MB"), !fits);
}

void cloche_call_fail(cloche_call *call, const char *message)
{
    answer(call, slice_of(message), true);
}

const char *callback_tool_name(const struct cloche_call *callback)
{
    return callback->tool;
}

bool callback_start(struct host_call *call)
{
    struct cloche_call *callback = malloc(sizeof *callback);
    if (!callback)
        return !fail_no_memory(&call->error);
    *callback =
        (struct cloche_call){PTHREAD_MUTEX_INITIALIZER, 2, -1, .tool = call->tool->name.data, .arguments = call->body};
    call->body = (struct buffer){0};
    call->callback = callback;
    call->tool->handler(call->tool->context, callback, callback->arguments.data, callback->arguments.length);

    pthread_mutex_lock(&callback->lock);
    bool is_answered = callback->is_answered;
    pthread_mutex_unlock(&callback->lock);
    return is_answered;
}

bool callback_await(struct host_call *call, struct wait wait, struct buffer *output)
{
    struct cloche_call *callback = call->callback;
    pthread_mutex_lock(&callback->lock);
    bool must_wait = !callback->is_answered;
    if (must_wait)
        callback->signal = eventfd(0, EFD_CLOEXEC);
    pthread_mutex_unlock(&callback->lock);
    enum wait_result result = !must_wait             ? WAIT_READY
                              : callback->signal < 0 ? WAIT_FAILED
                                                     : wait_for(callback->signal, POLLIN, wait);
    if (result != WAIT_READY)
        return tool_fail_waiting(call, result);

    pthread_mutex_lock(&callback->lock);
    *output = callback->answer;
    callback->answer = (struct buffer){0};
    bool has_failed = callback->has_failed;
    pthread_mutex_unlock(&callback->lock);
    if (has_failed)
        scrub_bytes(call->broker->policy, output);
    return !has_failed ||
           fail(&call->error, ERROR_TASK, "the tool %s failed: %s", call->tool->name.data, buffer_text(output));
}
