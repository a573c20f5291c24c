/* The spawned processes of include/cloche.h. */
#include <inttypes.h>

#include "api_types.h"
#include "supervisor/sandbox/process.h"
#include "supervisor/sandbox/state.h"

/* It takes `result`. */
static cloche_envelope *answer(cloche_sandbox *sandbox, bool is_done, const struct error *error, struct buffer result)
{
    struct envelope envelope;
    sandbox_answer((struct sandbox *)sandbox, is_done ? &(struct error){0} : error, &envelope);
    envelope.outcome.result = result;
    return api_answer(&envelope);
}

static struct wait wait_of(int64_t timeout_ms, const cloche_control *control)
{
    bool is_bounded = timeout_ms >= 0 && (uint64_t)timeout_ms < NEVER / MILLISECOND;
    return (struct wait){is_bounded ? add_saturating(clock_now(), (uint64_t)timeout_ms * MILLISECOND) : NEVER,
                         api_options(control)->cancel};
}

cloche_envelope *cloche_sandbox_spawn(cloche_sandbox *sandbox, const char *request, size_t length,
                                      const cloche_control *control, uint64_t *process)
{
    struct envelope envelope;
    uint64_t id = sandbox_spawn((struct sandbox *)sandbox, (struct slice){request, length}, false, api_options(control),
                                &envelope);
    if (process)
        *process = id;
    return api_answer(&envelope);
}

cloche_envelope *cloche_sandbox_processes(cloche_sandbox *sandbox)
{
    struct buffer result = {0};
    sandbox_list_processes((struct sandbox *)sandbox, &result);
    return answer(sandbox, true, NULL, result);
}

cloche_envelope *cloche_process_describe(cloche_sandbox *sandbox, uint64_t process)
{
    struct error error;
    struct buffer result = {0};
    bool is_done = process_describe((struct sandbox *)sandbox, process, &result, &error);
    return answer(sandbox, is_done, &error, result);
}

cloche_envelope *cloche_process_write(cloche_sandbox *sandbox, uint64_t process, const void *data, size_t length,
                                      const cloche_control *control)
{
    struct error error;
    bool is_done = process_write((struct sandbox *)sandbox, process, (struct slice){data, length},
                                 api_options(control)->cancel, &error);
    return answer(sandbox, is_done, &error, (struct buffer){0});
}

cloche_envelope *cloche_process_read(cloche_sandbox *sandbox, uint64_t process, uint64_t *offset, int64_t timeout_ms,
                                     const cloche_control *control, int *stream)
{
    struct error error;
    struct buffer result = {0};
    struct process_output output = {*offset};
    bool is_done = process_read((struct sandbox *)sandbox, process, wait_of(timeout_ms, control), &output, &error);
    if (is_done)
        buffer_format(&result, "{\"stream\":%d,\"offset\":%" PRIu64 ",\"dropped\":%" PRIu64 "}", output.stream,
                      output.offset, output.dropped);
    cloche_envelope *envelope = answer(sandbox, is_done, &error, result);
    if (stream)
        *stream = output.stream;
    if (envelope && is_done) {
        envelope->data = output.data;
        *offset = output.offset;
    } else {
        buffer_free(&output.data);
    }
    return envelope;
}

cloche_envelope *cloche_process_resize(cloche_sandbox *sandbox, uint64_t process, unsigned columns, unsigned rows)
{
    struct error error;
    bool is_done = process_resize((struct sandbox *)sandbox, process, columns, rows, &error);
    return answer(sandbox, is_done, &error, (struct buffer){0});
}

cloche_envelope *cloche_process_close_stdin(cloche_sandbox *sandbox, uint64_t process)
{
    struct error error;
    bool is_done = process_close_input((struct sandbox *)sandbox, process, &error);
    return answer(sandbox, is_done, &error, (struct buffer){0});
}

cloche_envelope *cloche_process_kill(cloche_sandbox *sandbox, uint64_t process, int signal)
{
    struct error error;
    bool is_done = process_signal((struct sandbox *)sandbox, process, (uint64_t)signal, &error);
    return answer(sandbox, is_done, &error, (struct buffer){0});
}

cloche_envelope *cloche_process_wait(cloche_sandbox *sandbox, uint64_t process, int64_t timeout_ms,
                                     const cloche_control *control)
{
    struct error error;
    struct process *held = NULL;
    const struct envelope *ended =
        process_wait((struct sandbox *)sandbox, process, wait_of(timeout_ms, control), &held, &error);
    cloche_envelope *envelope = ended ? api_write(ended) : answer(sandbox, false, &error, (struct buffer){0});
    process_release(held);
    return envelope;
}
