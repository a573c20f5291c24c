/* The broker expects to wait for a tool or the compiler, and a page cannot. So it is asked to finish a call only once
 * the answer is in the inbox. */
#include "browser/calls.h"

#include "broker/platform.h"
#include "broker/tool.h"
#include "browser/page.h"
#include "model/request/purity.h"

struct open_call {
    struct host_call call;
    uint32_t number;
    struct open_call *next;
};

static struct open_call *first, **end = &first;
static uint64_t open_size;
static uint32_t last_number;
static enum answer latest;

void page_calls_ask_compiler(uint32_t number, struct slice name, struct slice text, bool wants_map)
{
    SCOPED_BUFFER struct buffer out = {0};
    size_t mark = frame_begin(&out, (enum frame_type)NOTICE_COMPILE);
    frame_put_number(&out, number);
    frame_put_bytes(&out, name);
    frame_put_bytes(&out, text);
    frame_put_number(&out, wants_map);
    frame_end(&out, mark);
    page_post(&out);
}

bool page_calls_take_compiled(enum answer answer, struct slice name, struct compiled *compiled, struct error *error)
{
    struct frame fields = {.rest = buffer_slice(&inbox)};
    struct slice text = frame_take_bytes(&fields);
    int shown = (int)smaller(text.length, sizeof error->message);
    switch (answer) {
    case ANSWER_DONE:
        buffer_append(&compiled->text, text);
        return !compiled->text.failed || fail_no_memory(error);
    case ANSWER_REJECTED:
        compiled->line = frame_take_number(&fields);
        buffer_append(&compiled->line_text, slice_first(frame_take_bytes(&fields), KILOBYTE));
        return fail(error, ERROR_SYNTAX, "%.*s", shown, text.data);
    case ANSWER_LATE:
        fail(error, ERROR_TIMEOUT, "%.*s took too long to compile", SHOWN(name));
        return with_hint(error, "raise the limit with --timeout");
    case ANSWER_MISSING:
        fail(error, ERROR_UNAVAILABLE, "%.*s", shown, text.data);
        text = frame_take_bytes(&fields);
        return with_hint(error, "%.*s", (int)text.length, text.data);
    default:
        fail(error, ERROR_CRASHED, "the TypeScript compiler died on %.*s", SHOWN(name));
        return with_hint(error, "the source may be too large or too deeply nested for a browser");
    }
}

static bool take_compiled(struct pool *compilers, struct slice name, struct slice text, bool allow_weaker,
                          struct wait wait, struct compiled *compiled, struct error *error)
{
    (void)compilers, (void)text, (void)allow_weaker, (void)wait;
    return page_calls_take_compiled(latest, name, compiled, error);
}

/* A page's tools have no gates: one that would need a person or a wallet is refused with the request. */
static bool note_effect(struct host_call *call)
{
    call->had_effect |= call->tool->has_effect;
    return true;
}

static bool ask_page(struct host_call *call)
{
    SCOPED_BUFFER struct buffer out = {0};
    size_t mark = frame_begin(&out, (enum frame_type)NOTICE_TOOL);
    frame_put_number(&out, last_number);
    frame_put_number(&out, call->tool->timeout / MILLISECOND);
    frame_put_bytes(&out, buffer_slice(&call->tool->name));
    frame_put_bytes(&out, buffer_slice(&call->body));
    frame_put_bytes(&out, buffer_slice(&call->tool->schema));
    frame_end(&out, mark);
    page_post(&out);
    return false;
}

static bool take_answer(struct host_call *call, struct wait wait, struct buffer *output)
{
    (void)wait;
    if (latest == ANSWER_LATE || latest == ANSWER_ABANDONED)
        return tool_fail_waiting(call, latest == ANSWER_LATE ? WAIT_DEADLINE : WAIT_CANCELLED);

    const char *name = call->tool->name.data;
    struct slice text = frame_take_bytes(&(struct frame){.rest = buffer_slice(&inbox)});
    if (text.length > MAX_VALUE_SIZE)
        return fail(&call->error, ERROR_TASK, "the tool %s failed: its result is larger than the limit of 16 MB", name);
    buffer_append(output, text);
    call->had_effect &= latest != ANSWER_REJECTED;
    if (latest == ANSWER_REJECTED)
        return fail(&call->error, ERROR_TASK, "%s", buffer_text(output));
    return latest == ANSWER_DONE || fail(&call->error, ERROR_TASK, "the tool %s failed: %s", name, buffer_text(output));
}

static void refuse_source(struct host_call *call)
{
    fail(&call->error, ERROR_DENIED, "the code came from no file, so it has no neighbours to import");
}

/* The address is shown without its user, password or query, since those may hold secrets. */
static void refuse_http(struct host_call *call)
{
    struct slice rest = json_member(call->head, "url");
    rest = slice_split(&rest, '?');
    rest = slice_split(&rest, '#');
    struct slice scheme = slice_split(&rest, '/');
    slice_split(&rest, '/');
    struct slice host = slice_after_last(slice_split(&rest, '/'), '@');
    struct slice method = slice_first(json_member(call->head, "method"), 16);

    SCOPED_BUFFER struct buffer shown = {0};
    SCOPED_BUFFER struct buffer members = {0};
    buffer_format(&shown, "%.*s//%.*s/%.*s", SHOWN(scheme), SHOWN(host), SHOWN(rest));
    json_put_text(&members, "method", method);
    if (call->broker->request->pure) {
        fail(&call->error, ERROR_DENIED, "pure code cannot use the network: %.*s %s", SHOWN(method),
             buffer_text(&shown));
        error_set_hint(&call->error, PURE_HINT);
    } else {
        fail(&call->error, ERROR_DENIED, "%.*s %s was refused: it is not among the allowed hosts", SHOWN(method),
             buffer_text(&shown));
        error_set_hint(&call->error, "in a browser no host can be allowed: give the code a tool that fetches");
    }
    host_call_record(call, "http", "url", buffer_slice(&shown), buffer_slice(&members));
}

const struct broker_platform broker_platform = {
    .run_tool = {[TOOL_CALLBACK] = take_answer},
    .start_callback = ask_page,
    .serve_http = refuse_http,
    .serve_source = refuse_source,
    .compile = take_compiled,
    .open_gate = note_effect,
};

static void deliver(struct job *job, struct open_call *open, bool answers)
{
    struct host_call *call = &open->call;
    if (answers) {
        SCOPED_BUFFER struct buffer out = {0};
        size_t notice = frame_begin(&out, (enum frame_type)NOTICE_REPLY);
        size_t channel = frame_begin(&out, FRAME_CHANNEL);
        host_call_write_reply(call, &out);
        frame_end(&out, channel);
        frame_end(&out, notice);
        page_post(&out);
    }
    host_call_close(call, job->envelope, &open_size);
    free(open);
}

bool page_calls_start(struct job *job, struct frame *frame, struct error *error)
{
    struct open_call *open = malloc(sizeof *open);
    if (!open)
        return fail_no_memory(error);
    /* The page checks a schema, before it runs the tool. */
    *open =
        (struct open_call){{&job->run->broker, job->grants, .wait = WAIT_FOREVER, .fits_schema = true}, ++last_number};
    struct host_call *call = &open->call;
    if (!host_call_open(call, frame, &open_size, error) ||
        (host_call_is(call, "task") && !fail(error, ERROR_CRASHED, "the code sent a malformed call to the host"))) {
        deliver(job, open, false);
        return false;
    }

    bool is_answered = host_call_begin(call);
    enum language language = call->broker->language;
    bool compiles = host_call_is(call, "compile") && call->body.length <= MAX_SOURCE_SIZE &&
                    (language == LANGUAGE_JAVASCRIPT || language == LANGUAGE_TYPESCRIPT);
    if (is_answered || !(compiles || host_call_is(call, "tool"))) {
        if (!is_answered)
            host_call_finish(call);
        deliver(job, open, true);
        return true;
    }
    if (compiles)
        page_calls_ask_compiler(open->number, json_member(call->head, "name"), buffer_slice(&call->body),
                                yyjson_is_true(yyjson_obj_get(call->head, "map")));
    *end = open;
    end = &open->next;
    return true;
}

void page_calls_answer(struct job *job, uint32_t number, enum answer answer)
{
    struct open_call **link = &first;
    while (*link && (*link)->number != number)
        link = &(*link)->next;
    struct open_call *open = *link;
    if (!open)
        return;
    *link = open->next;
    end = *link ? end : link;
    latest = answer;
    host_call_finish(&open->call);
    deliver(job, open, answer != ANSWER_ABANDONED);
}

void page_calls_end(struct job *job)
{
    while (first)
        page_calls_answer(job, first->number, ANSWER_ABANDONED);
}
