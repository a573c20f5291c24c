#include "supervisor/scoring/scoring.h"

#include "base/text.h"
#include "model/request/tests.h"
#include "model/secrets/scrub.h"

/* For all the tests of a local run, unless one alone may take longer. */
#define TIME_FOR_ALL (600 * SECOND)
#define MAX_DETAIL_LENGTH 500

struct scoring {
    struct run *run;
    struct envelope *envelope;
    uint64_t deadline; /* on run_now() */
    uint64_t cpu;      /* for all the tests */
    size_t failures;
};

struct verdict {
    const char *reason; /* NULL if it passed */
    struct buffer detail;
};

static void put_verdict(struct buffer *out, yyjson_val *test, size_t index, const struct verdict *verdict,
                        const struct envelope *usage)
{
    struct slice detail = buffer_slice(&verdict->detail);
    json_next(out, NULL);
    buffer_append_text(out, "{\"id\":");
    test_write_id(out, test, index);
    buffer_append_text(out, verdict->reason ? ",\"passed\":false" : ",\"passed\":true");
    json_put_text(out, "reason", slice_of(verdict->reason));
    json_put_text(out, "detail", detail.length ? utf8_trim_end(detail) : detail);
    json_next(out, "duration_ms");
    json_write_milliseconds(out, usage->duration);
    json_next(out, "cpu_ms");
    json_write_milliseconds(out, usage->cpu);
    buffer_append_byte(out, '}');
}

void scoring_skip(const struct request *request, size_t first, struct envelope *envelope)
{
    yyjson_arr_iter items = yyjson_arr_iter_with(request->tests);
    for (yyjson_val *item = NULL; (item = yyjson_arr_iter_next(&items));)
        if (items.idx > first)
            put_verdict(&envelope->tests, item, items.idx - 1, &(struct verdict){"not_run"}, &(struct envelope){0});
}

/* The plan borrows the test's stdin and args for as long as its job runs. */
static bool attempt(const struct scoring *scoring, const struct test *test, uint64_t time_left, struct envelope *trial,
                    struct error *error)
{
    struct run *run = scoring->run;
    struct spec *spec = run->spec;
    struct request *request = &spec->request;
    const struct request own = *request;
    if (test->has_standard_input)
        request->standard_input = test->standard_input;
    if (test->arg_list) {
        request->arg_list = test->arg_list;
        request->args = test->args;
    }
    request->limits.timeout = smaller(own.limits.timeout, time_left);
    request->limits.cpu = smaller(own.limits.cpu, scoring->cpu - scoring->envelope->cpu);
    bool is_planned = spec_complete(spec, run->engine->runs_processes, error);
    if (is_planned)
        job_run_top_level(run, trial);
    *request = own;
    return is_planned;
}

static void note(struct verdict *verdict, const char *reason, struct slice detail)
{
    verdict->reason = reason;
    buffer_append(&verdict->detail, slice_first(detail, MAX_DETAIL_LENGTH - verdict->detail.length));
}

/* A wrong answer becomes the outcome's failure. No message says what was expected, since the code's author may be shown
 * it. */
static void judge(const struct test *test, struct slice id, struct outcome *outcome, struct verdict *verdict)
{
    const struct failure *failure = &outcome->failure;
    struct slice output = buffer_slice(&outcome->standard_output.text);
    struct slice result = outcome->result.length ? buffer_slice(&outcome->result) : slice_of("null");
    struct error error = {0};
    bool is_equal = true;
    if (!failure->type && (outcome->standard_output.text.failed || outcome->result.failed ||
                           (test->result && !test_compare_result(test, result, &is_equal)))) {
        fail_no_memory(&error);
        outcome_fail(outcome, &error);
    }
    if (failure->type) {
        note(verdict, error_type_name(failure->type), buffer_slice(&failure->exception));
        note(verdict, verdict->reason, slice_of(failure->exception.length ? ": " : ""));
        note(verdict, verdict->reason, buffer_slice(&failure->message));
    } else if (test->expects_output && capture_is_cut(&outcome->standard_output)) {
        note(verdict, "wrong_stdout", output);
        fail(&error, ERROR_TASK, "test %.*s printed more than max_output", SHOWN(id));
    } else if (test->expects_output && !test_accepts_output(test, output)) {
        note(verdict, "wrong_stdout", output);
        fail(&error, ERROR_TASK, "test %.*s did not print what was expected", SHOWN(id));
    } else if (!is_equal) {
        note(verdict, "wrong_result", result);
        fail(&error, ERROR_TASK, "test %.*s did not give the result that was expected", SHOWN(id));
    }
    if (error.type)
        outcome_fail(outcome, &error);
}

/* Such a failure says nothing about the code, so it ends the scoring and must not be hidden behind another. */
static bool is_not_the_codes(enum error_type type)
{
    return type == ERROR_CANCELLED || type == ERROR_INVALID_REQUEST || type == ERROR_UNAVAILABLE ||
           type == ERROR_TEARDOWN_FAILED || type == ERROR_INTERNAL;
}

static void absorb(struct scoring *scoring, struct envelope *trial)
{
    struct envelope *envelope = scoring->envelope;
    enum error_type type = trial->outcome.failure.type;
    job_absorb(&(struct job){.envelope = envelope}, trial);
    envelope->duration += trial->duration;
    envelope->retries += trial->retries;
    move_describe(scoring->run, envelope);
    envelope->limits = trial->limits ? trial->limits : envelope->limits;
    if (!scoring->failures || is_not_the_codes(type)) {
        outcome_free(&envelope->outcome);
        envelope->outcome = trial->outcome;
        trial->outcome = (struct outcome){0};
        memcpy(envelope->task_name, trial->task_name, sizeof envelope->task_name);
    }
    scoring->failures += type != ERROR_NONE;
}

static void score(struct scoring *scoring, yyjson_val *item, size_t index, uint64_t time_left)
{
    struct envelope *envelope = scoring->envelope;
    __attribute__((cleanup(envelope_free))) struct envelope trial = {
        .language = envelope->language, .engine = envelope->engine, .has_fuel = scoring->run->engine->counts_fuel};
    memcpy(trial.run_id, envelope->run_id, sizeof trial.run_id);
    SCOPED_TEST struct test test;
    struct error error = {0};
    if (!test_read(&test, item, index, &error) || !attempt(scoring, &test, time_left, &trial, &error))
        outcome_fail(&trial.outcome, &error);
    /* First, so that neither a verdict nor a detail that is cut short can tell of a secret. */
    run_release_envelope(scoring->run, &trial);
    SCOPED_BUFFER struct buffer id = {0};
    struct verdict verdict = {0};
    test_write_id(&id, item, index);
    judge(&test, buffer_slice(&id), &trial.outcome, &verdict);
    put_verdict(&envelope->tests, item, index, &verdict, &trial);
    buffer_free(&verdict.detail);
    absorb(scoring, &trial);
}

/* All the tests get the same engine, so that the time limit means the same for each. */
static void begin_again(struct scoring *scoring)
{
    struct envelope *envelope = scoring->envelope;
    struct error error = {0};
    outcome_free(&envelope->outcome);
    buffer_clear(&envelope->tests);
    envelope->retries = 0;
    scoring->failures = 0;
    if (!move_make(scoring->run, &error))
        outcome_fail(&envelope->outcome, &error);
    move_describe(scoring->run, envelope);
}

static void run_out_of_time(const struct scoring *scoring, size_t done)
{
    const struct run *run = scoring->run;
    bool is_cpu = scoring->envelope->cpu >= scoring->cpu;
    struct error error;
    fail(&error, is_cpu ? ERROR_CPU_LIMIT : ERROR_TIMEOUT, "the %s for all the tests ran out after %zu of %zu",
         is_cpu ? "CPU time" : "time", done, yyjson_arr_size(run->spec->request.tests));
    error_set_hint(&error, "split them among several requests%s",
                   run->broker.policy->is_ceiling ? ", or have timeout and cpu raised in the policy" : "");
    if (!scoring->failures)
        outcome_fail(&scoring->envelope->outcome, &error);
}

static void show(const struct run_options *options, int stream, const struct capture *capture)
{
    if (options->on_output && capture->text.length)
        options->on_output(options->context, stream, capture->text.data, capture->text.length);
}

void scoring_run(struct run *run, struct envelope *envelope)
{
    const struct request *request = &run->spec->request;
    const struct policy *policy = run->broker.policy;
    /* A token gets no more time for many tests than for one run. */
    const struct limits *ceiling = policy->is_ceiling ? &policy->granted.limits : NULL;
    uint64_t time = ceiling ? ceiling->timeout : larger(TIME_FOR_ALL, request->limits.timeout);
    struct scoring scoring = {run, envelope, add_saturating(run_now(run), time), ceiling ? ceiling->cpu : UINT64_MAX};
    size_t done = 0;
    yyjson_arr_iter items = yyjson_arr_iter_with(request->tests);
    for (yyjson_val *item = NULL;
         !is_not_the_codes(envelope->outcome.failure.type) && (item = yyjson_arr_iter_next(&items));) {
        uint64_t now = run_now(run);
        if (now >= scoring.deadline || envelope->cpu >= scoring.cpu) {
            run_out_of_time(&scoring, done);
            break;
        }
        run->move.restarts_tests = !envelope_has_reached_out(envelope);
        score(&scoring, item, done++, scoring.deadline - now);
        if (run->move.is_due) {
            begin_again(&scoring);
            items = yyjson_arr_iter_with(request->tests);
            done = 0;
        }
    }
    scoring_skip(request, done, envelope);
    envelope_close_record(envelope);
    show(run->options, 1, &envelope->outcome.standard_output);
    show(run->options, 2, &envelope->outcome.standard_error);
}
