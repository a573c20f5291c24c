/* The built-in `sql` tool. A guest's SQL is hostile, so each query has a confined process of its own. */
#include "broker/tool.h"
#include "model/secrets/scrub.h"

static bool ask(struct host_call *call, struct helper *helper, struct wait wait, struct buffer *output)
{
    frame_put_raw(&helper->channel.out, FRAME_QUERY, buffer_slice(&call->body));
    helper->channel.in.limit = MAX_FRAME_FROM_RUNNER;
    struct frame frame;
    enum wait_result result = channel_receive(&helper->channel, wait, &frame);
    if (result != WAIT_READY)
        return tool_fail_waiting(call, result);
    if (frame.type == FRAME_ROWS) {
        buffer_append(output, frame.rest);
        return true;
    }
    buffer_append(output, frame.rest);
    scrub_bytes(call->broker->policy, output);
    frame.rest = (struct slice){buffer_text(output), output->length};
    return fail(&call->error, frame.type == FRAME_QUERY_DENIED ? ERROR_DENIED : ERROR_TASK, "the tool %s %s: %.*s",
                call->tool->name.data, frame.type == FRAME_QUERY_DENIED ? "refused the query" : "failed",
                (int)smaller(frame.rest.length, 300), frame.rest.data);
}

bool sql_run(struct host_call *call, struct wait wait, struct buffer *output)
{
    SCOPED_BUFFER struct buffer program = {0};
    buffer_format(&program, "%s/cloche-sql", call->broker->folder);
    struct helper *helper =
        helper_spawn((char *[]){(char *)buffer_text(&program), call->tool->program.data, NULL}, &call->error);
    bool done = helper && helper_await(helper, call->broker->request->allow_weaker, wait.cancel, &call->error) &&
                ask(call, helper, wait, output);
    helper_free(helper);
    return done;
}
