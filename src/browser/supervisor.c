/* The supervisor of one run, in a page. It plans, judges and answers with the library's own code, but never waits: the
 * page tells it what has happened, and it tells the page what to do next. */
#include "base/text.h"
#include "browser/calls.h"
#include "browser/page.h"
#include "browser/refusals.h"
#include "browser/rust.h"
#include "model/request/purity.h"
#include "model/request/variables.h"
#include "source/scanner/outline.h"
#include "supervisor/returned_files.h"
#include "supervisor/verdict.h"

#define LIMITS                                                                                                         \
    "{\"timeout\":\"exact\",\"cpu\":\"none\",\"compute\":\"none\",\"ram\":\"exact\",\"disk\":\"exact\","               \
    "\"max_output\":\"exact\",\"max_processes\":\"exact\"}"

/* The inbox has the run's id, the request, and then each tool's name and settings. It returns the milliseconds that
 * the code may take, once it has been read. */
EXPORTED(run_open) double run_open(bool can_wait);
/* Tells the page of the TypeScript among the code and its files. */
EXPORTED(run_list_sources) void run_list_sources(void);
EXPORTED(run_answer) void run_answer(uint32_t number, enum answer answer);
/* The inbox has frames from the init. */
EXPORTED(run_hear) void run_hear(void);
/* Ends the attempt from outside, or else the run. Unless `ending` is a limit, the inbox has the error's type, message
 * and hint. */
EXPORTED(run_stop) void run_stop(enum ending ending);

static struct policy policy;
static struct spec spec;
static struct envelope envelope;
static struct run run = {.spec = &spec, .broker = {&policy, &spec.request, .audience = AUDIENCE_PROGRAM}};
static struct grants grants = {&spec.request.hosts};
static struct job only_job = {&run, .envelope = &envelope, .grants = &grants};

static struct {
    bool is_open;
    uint64_t began; /* 0 until the init has started */
    struct frame_reader runner;
    struct claims claims;
    struct returned_files files;
} attempt;

/* The shared verdicts ask this only of a task. */
uint64_t job_time_left(const struct job *job)
{
    (void)job;
    return NEVER;
}

static void finish(const struct error *error)
{
    struct failure *failure = &envelope.outcome.failure;
    if (error)
        outcome_fail(&envelope.outcome, error);
    if (error && error->type == ERROR_SYNTAX)
        spec_describe_syntax_error(&spec, failure);
    envelope_close_record(&envelope);
    SCOPED_BUFFER struct buffer text = {0};
    hint_reword(&envelope.outcome.failure.hint, AUDIENCE_PROGRAM);
    envelope_write(&text, &envelope);
    page_notify(NOTICE_ENVELOPE, &text);
}

static void launch(void)
{
    struct outcome *outcome = &envelope.outcome;
    outcome->standard_output.limit = outcome->standard_error.limit = spec.request.limits.max_output;
    attempt =
        (typeof(attempt)){true, .runner.limit = MAX_FRAME_FROM_RUNNER, .claims.entry_due = spec.request.entry.length};
    struct launch start = spec.launch;
    start.cpu = NEVER;
    start.module = (struct slice){0};

    SCOPED_BUFFER struct buffer frames = {0};
    SCOPED_BUFFER struct buffer out = {0};
    launch_write(&frames, &start);
    frame_put_raw(&frames, FRAME_CHANNEL, buffer_slice(&spec.run_frame));
    enum language language = spec.source.language;
    frame_put_number(&out, start.timeout / MILLISECOND + 1);
    frame_put_number(&out, start.ram);
    frame_put_bytes(&out, slice_of(language_name(language == LANGUAGE_TYPESCRIPT ? LANGUAGE_JAVASCRIPT : language)));
    frame_put_bytes(&out, spec.launch.module);
    frame_put_bytes(&out, start.entry);
    frame_put_bytes(&out, start.arguments);
    frame_put_bytes(&out, buffer_slice(&frames));
    out.failed |= frames.failed;
    page_notify(NOTICE_LAUNCH, &out);
}

static void complete(void)
{
    struct error error = {0};
    if (!spec_complete(&spec, false, &error)) {
        finish(&error);
        return;
    }
    only_job.launch = spec.launch;
    run.timeout = spec.launch.timeout;
    run.broker.language = spec.source.language;
    launch();
}

static void never_called(void *context, cloche_call *call, const char *arguments, size_t length)
{
    (void)context, (void)call, (void)arguments, (void)length;
    abort();
}

static bool read_tools(struct frame *fields, struct error *error)
{
    while (fields->rest.length && !fields->broken) {
        struct slice name = frame_take_bytes(fields);
        SCOPED_BUFFER struct buffer where = {0};
        SCOPED_JSON yyjson_doc *table = json_parse(frame_take_bytes(fields), "the tool's settings", error);
        if (!table || !policy_add_tool(&policy, name, yyjson_doc_get_root(table), never_called, NULL, &where, error))
            return false;
    }
    return true;
}

/* A page holds no key, and has no helper. */
static bool outline_here(void *context, struct slice text, struct outline *outline, struct error *error)
{
    (void)context, (void)error;
    *outline = outline_find(text);
    return true;
}

static bool read_run(bool can_wait, struct error *error)
{
    struct frame fields = {.rest = buffer_slice(&inbox)};
    struct slice id = slice_first(frame_take_bytes(&fields), sizeof envelope.run_id - 1);
    memcpy(envelope.run_id, id.data, id.length);
    bool is_parsed = request_parse(&spec.request, frame_take_bytes(&fields), (struct request_layers){0}, error);
    if (spec.request.id)
        json_write_value(&envelope.id, spec.request.id);
    if (!is_parsed || !refusals_check_request(&spec.request, error) || !read_tools(&fields, error) ||
        !source_examine(&spec.source, &spec.request, outline_here, NULL, error))
        return false;
    envelope.language = spec.source.language;
    variables_list(spec.request.env_variables, &spec.environment);
    return refusals_check_language(&spec.request, envelope.language, error) &&
           purity_check_language(&spec.request, envelope.language, error) &&
           refusals_check_tools(&policy, can_wait, error);
}

double run_open(bool can_wait)
{
    struct error error = {0};
    if (!read_run(can_wait, &error)) {
        finish(&error);
        return 0;
    }
    envelope.engine = "wasm";
    if (spec.source.language == LANGUAGE_TYPESCRIPT)
        page_calls_ask_compiler(0, spec.source.name, spec.source.text, false);
    else if (spec.source.language == LANGUAGE_RUST)
        page_rust_ask(&spec);
    else
        complete();
    return (double)spec.request.limits.timeout / 1e6;
}

static void list_source(struct slice name, struct slice text)
{
    SCOPED_BUFFER struct buffer out = {0};
    frame_put_bytes(&out, name);
    frame_put_bytes(&out, text);
    page_notify(NOTICE_SOURCE, &out);
}

void run_list_sources(void)
{
    if (spec.source.language == LANGUAGE_TYPESCRIPT)
        list_source(spec.source.name, spec.source.text);
    else if (spec.source.language != LANGUAGE_JAVASCRIPT)
        return;
    for (struct frame files = {.rest = buffer_slice(&spec.request.files)}; files.rest.length && !files.broken;) {
        struct slice name = frame_take_bytes(&files);
        struct slice text = frame_take_bytes(&files);
        bool is_typescript = slice_ends(name, ".ts") || slice_ends(name, ".mts") || slice_ends(name, ".cts") ||
                             slice_ends(name, ".tsx") || slice_ends(name, ".jsx");
        if (is_typescript && text.length <= MAX_SOURCE_SIZE)
            list_source(name, text);
    }
}

void run_answer(uint32_t number, enum answer answer)
{
    struct error error = {0};
    bool is_rust = spec.source.language == LANGUAGE_RUST;
    if (number)
        page_calls_answer(&only_job, number, answer);
    else if (is_rust ? page_rust_take(answer, &spec, &envelope.outcome.failure)
                     : page_calls_take_compiled(answer, spec.source.name, &spec.compiled, &error))
        complete();
    else
        finish(is_rust ? NULL : &error);
}

static void show(unsigned stream, struct slice bytes)
{
    SCOPED_BUFFER struct buffer out = {0};
    if (bytes.length == 0)
        return;
    frame_put_number(&out, stream);
    frame_put_bytes(&out, bytes);
    page_notify(NOTICE_OUTPUT, &out);
}

/* A Worker that has reported has stopped running the guest. Of one that is terminated, a browser says nothing. */
static void end_attempt(const struct report *report, const struct error *error)
{
    struct outcome *outcome = &envelope.outcome;
    uint64_t duration = attempt.began ? clock_now() - attempt.began : 0;
    if (report) {
        envelope.ram = larger(envelope.ram, report->ram);
        verdict_on_report(&only_job, report, &attempt.claims, outcome);
    } else {
        outcome->ended = attempt.began ? ENDED_KILLED : ENDED_NEVER_RAN;
        outcome_fail(outcome, error);
    }
    gap_fail(&attempt.claims.gap, "a browser has no other engine: run it on a supervisor", outcome);
    if (attempt.began) {
        outcome->teardown = report ? TEARDOWN_VERIFIED : TEARDOWN_PENDING;
        outcome->isolation = ISOLATION_WASM | ISOLATION_WORKER;
        envelope.limits = LIMITS;
    }
    envelope.duration += duration;
    envelope.cpu += report ? report->cpu : duration;
    attempt.is_open = false;
    buffer_free(&attempt.runner.bytes);
    page_calls_end(&only_job);
    show(1, capture_finish(&outcome->standard_output));
    show(2, capture_finish(&outcome->standard_error));
    page_notify(NOTICE_OVER, &(struct buffer){0});

    if (envelope.retries >= spec.request.limits.max_retries || envelope.had_effect || !attempt.began ||
        !error_type_allows_retry(outcome->failure.type)) {
        finish(NULL);
        return;
    }
    envelope.retries++;
    outcome_free(outcome);
    launch();
}

static bool take_gap(const struct frame *frame, struct error *error)
{
    struct gap gap;
    if (!gap_read(frame->rest, &gap))
        return claims_refuse(error);
    claims_note_gap(&attempt.claims, &gap);
    return true;
}

static bool take_runner_frame(void *context, struct frame *frame)
{
    struct error *error = context;
    switch (attempt.claims.answered ? FRAME_NONE : frame->type) {
    case FRAME_CALL:
        return page_calls_start(&only_job, frame, error);
    case FRAME_GAP:
        return take_gap(frame, error);
    case FRAME_SEALED:
        return true;
    case FRAME_TASKS:
        fail(error, ERROR_DENIED, "the code declares tasks, which a browser cannot run");
        return with_hint(error, "make them plain functions, or run it on a supervisor");
    default:
        return claims_take(&attempt.claims, frame, &envelope.outcome, error);
    }
}

static bool take_frame(struct frame *frame, struct error *error)
{
    switch (frame->type) {
    case FRAME_STARTED:
        attempt.began = clock_now();
        return true;
    case FRAME_STDOUT:
        show(1, capture_add(&envelope.outcome.standard_output, frame->rest));
        return true;
    case FRAME_STDERR:
        show(2, capture_add(&envelope.outcome.standard_error, frame->rest));
        return true;
    case FRAME_CHANNEL:
        return claims_read(&attempt.runner, frame->rest, take_runner_frame, error, error);
    case FRAME_FILE:
    case FRAME_FILE_OMITTED:
        return returned_files_take(&attempt.files, &only_job, *frame, error);
    default:
        return fail(error, ERROR_INTERNAL, "the sandbox's init broke the protocol");
    }
}

void run_hear(void)
{
    struct frame_reader reader = {.bytes = inbox, .limit = MAX_FRAME_FROM_HELPER};
    struct error error = {0};
    struct report report;
    for (struct frame frame; attempt.is_open && frame_reader_next(&reader, &frame) == FRAME_WHOLE;) {
        bool has_ended = frame.type == FRAME_ENDED && report_read(&frame, &report);
        if (has_ended || !take_frame(&frame, &error)) {
            end_attempt(has_ended ? &report : NULL, &error);
            return;
        }
    }
}

void run_stop(enum ending ending)
{
    struct frame fields = {.rest = buffer_slice(&inbox)};
    struct slice name = frame_take_bytes(&fields);
    struct slice message = frame_take_bytes(&fields);
    struct slice hint = frame_take_bytes(&fields);
    struct error error = {0};
    if (ending) {
        verdict_on_limit(&only_job, ending, &error);
    } else {
        error_set(&error, page_error_type(name), 0, "%.*s", (int)message.length, message.data);
        error_set_hint(&error, "%.*s", (int)hint.length, hint.data);
    }
    if (attempt.is_open)
        end_attempt(NULL, &error);
    else
        finish(&error);
}
