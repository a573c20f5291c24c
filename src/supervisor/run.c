/* A run: the request is read and planned once, then attempted until it succeeds or may not be retried. */
#include <sodium.h>
#include <sys/random.h>

#include "supervisor/attempt.h"

/* A short timeout is meant for the code, not for its compiler. */
#define LEAST_COMPILE_TIME (10 * SECOND)

static bool name_run(struct envelope *envelope, struct error *error)
{
    uint8_t bytes[(sizeof envelope->run_id - 1) / 2];
    if (getrandom(bytes, sizeof bytes, 0) != sizeof bytes)
        return fail_errno(error, ERROR_UNAVAILABLE, "cannot get random bytes");
    sodium_bin2hex(envelope->run_id, sizeof envelope->run_id, bytes, sizeof bytes);
    return true;
}

static bool choose_engine(const struct run *run, struct error *error)
{
    const struct request *request = &run->plan->request;
    const struct engine *engine = run->supervisor->engine;
    if (request->engine.length && !slice_is(request->engine, engine->name)) {
        if (request->limits.fuel)
            return fail(error, ERROR_INVALID_REQUEST, "compute can be counted only by the wasm engine");
        fail(error, ERROR_UNAVAILABLE, "the engine %s is not supported by this version of Cloche",
             request->engine.data);
        return with_hint(error, "use --engine wasm");
    }
    if (!engine->accepts(run->plan->source.language, &request->limits, error))
        return false;
    run->envelope->engine = engine->name;
    run->envelope->limits = engine->limits;
    run->envelope->has_fuel = engine->counts_fuel;
    return true;
}

static bool compile(const struct run *run, struct error *error)
{
    struct plan *plan = run->plan;
    struct supervisor *supervisor = run->supervisor;
    if (plan->source.language != LANGUAGE_TYPESCRIPT)
        return true;
    supervisor->engine->expect(supervisor->engine_state, plan->source.language);
    struct wait wait = {clock_now() + larger(plan->request.limits.timeout, LEAST_COMPILE_TIME), run->options->cancel};
    return typescript_compile(&supervisor->compilers, plan->source.name, plan->source.text, plan->request.allow_weaker,
                              wait, &plan->compiled, error);
}

static bool prepare(const struct run *run, struct slice text, struct error *error)
{
    struct plan *plan = run->plan;
    bool parsed = request_parse(&plan->request, text, run->options->layers, error);
    if (plan->request.id)
        json_write_value(&run->envelope->id, plan->request.id);
    if (!parsed || !source_load(&plan->source, &plan->request, run->options->cancel, error))
        return false;
    run->envelope->language = plan->source.language;
    return choose_engine(run, error) && compile(run, error) && plan_complete(plan, error);
}

static void describe_syntax_error(struct failure *failure, const struct plan *plan)
{
    failure->line = plan->compiled.line;
    buffer_append_text(&failure->exception, "SyntaxError");
    buffer_format(&failure->traceback, "%.*s:%zu\n%s\nSyntaxError: %s\n", SHOWN(plan->source.name),
                  (size_t)failure->line, buffer_text(&plan->compiled.line_text), buffer_text(&failure->message));
}

static void attempt_all(struct run *run)
{
    struct envelope *envelope = run->envelope;
    for (;;) {
        attempt_run(run);
        if (envelope->retries == run->plan->request.limits.max_retries ||
            !error_type_allows_retry(envelope->outcome.failure.type))
            return;
        envelope->retries++;
        outcome_free(&envelope->outcome);
    }
}

void supervisor_run(struct supervisor *supervisor, struct slice request, const struct run_options *options,
                    struct envelope *envelope)
{
    *envelope = (struct envelope){0};
    struct plan plan = {0};
    struct run run = {supervisor, options, &plan, envelope};
    struct error error = {0};
    if (name_run(envelope, &error) && prepare(&run, request, &error)) {
        run.broker = (struct broker){envelope, &supervisor->compilers, plan.request.allow_weaker};
        attempt_all(&run);
    } else {
        outcome_fail(&envelope->outcome, &error);
        if (error.type == ERROR_SYNTAX)
            describe_syntax_error(&envelope->outcome.failure, &plan);
    }
    plan_free(&plan);
}

void supervisor_refuse(const struct error *error, struct envelope *envelope)
{
    *envelope = (struct envelope){0};
    struct error unnamed;
    outcome_fail(&envelope->outcome, name_run(envelope, &unnamed) ? error : &unnamed);
}
