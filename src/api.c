/* include/cloche.h, over the supervisor. */
#include <sys/eventfd.h>

#include "cloche.h"
#include "supervisor/supervisor.h"

struct cloche_runtime {
    struct supervisor supervisor;
};

struct cloche_control {
    struct run_options options;
};

struct cloche_envelope {
    struct buffer json;
    bool success;
    enum error_type error_type;
};

const char *cloche_version(void)
{
    return CLOCHE_VERSION;
}

cloche_runtime *cloche_runtime_new(void)
{
    cloche_runtime *runtime = malloc(sizeof *runtime);
    if (runtime && supervisor_open(&runtime->supervisor))
        return runtime;
    free(runtime);
    return NULL;
}

void cloche_runtime_free(cloche_runtime *runtime)
{
    if (runtime)
        supervisor_close(&runtime->supervisor);
    free(runtime);
}

cloche_control *cloche_control_new(void)
{
    SCOPED_FD int cancel = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    cloche_control *control = cancel >= 0 ? malloc(sizeof *control) : NULL;
    if (control)
        control->options = (struct run_options){.cancel = take_fd(&cancel)};
    return control;
}

void cloche_control_on_output(cloche_control *control, cloche_output_handler *handler, void *context)
{
    control->options.on_output = handler;
    control->options.context = context;
}

void cloche_control_cancel(cloche_control *control)
{
    int saved = errno;
    eventfd_write(control->options.cancel, 1);
    errno = saved;
}

void cloche_control_free(cloche_control *control)
{
    if (control)
        close_fd(&control->options.cancel);
    free(control);
}

cloche_envelope *cloche_run(cloche_runtime *runtime, const char *request, size_t length, const cloche_control *control)
{
    static const struct run_options no_control = {.cancel = -1};
    cloche_envelope *answer = calloc(1, sizeof *answer);
    if (!answer)
        return NULL;
    struct envelope envelope;
    supervisor_run(&runtime->supervisor, (struct slice){request, length}, control ? &control->options : &no_control,
                   &envelope);
    envelope_write(&answer->json, &envelope);
    answer->success = envelope_is_success(&envelope);
    answer->error_type = envelope.outcome.failure.type;
    envelope_free(&envelope);
    if (!answer->json.failed)
        return answer;
    cloche_envelope_free(answer);
    return NULL;
}

const char *cloche_envelope_json(const cloche_envelope *envelope, size_t *length)
{
    if (length)
        *length = envelope->json.length;
    return envelope->json.data;
}

bool cloche_envelope_success(const cloche_envelope *envelope)
{
    return envelope->success;
}

const char *cloche_envelope_error_type(const cloche_envelope *envelope)
{
    return error_type_name(envelope->error_type);
}

void cloche_envelope_free(cloche_envelope *envelope)
{
    if (envelope)
        buffer_free(&envelope->json);
    free(envelope);
}
