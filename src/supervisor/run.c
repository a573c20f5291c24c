/* A run: the request is read and planned once, and its top level is then the first job. */
#include "supervisor/run.h"

#include "model/ceiling.h"
#include "model/purity.h"
#include "model/scrub.h"
#include "supervisor/activity.h"
#include "supervisor/choice.h"
#include "supervisor/frozen.h"
#include "supervisor/residence.h"
#include "supervisor/rust_plan.h"
#include "supervisor/scoring.h"

/* A short timeout is meant for the code, not for its compiler. */
#define LEAST_COMPILE_TIME (10 * SECOND)
#define OWN_RETRIES 2
/* A holder starts to count idle time before the supervisor does, and must not be the first to find that it is up. */
#define IDLE_GRACE SECOND

static bool serve_broker(void *context, const char *language, const char *code, struct slice input, struct wait wait,
                         struct buffer *result, struct error *error)
{
    const struct run *run = context;
    return supervisor_serve(run->supervisor, language, code, input, run->plan->request.allow_weaker, wait, result,
                            error);
}

/* They are for Python, and for a shell that may run it. A policy's default reaches other languages too. */
bool run_provide_packages(struct run *run, yyjson_val *entries, struct package_set *set, struct error *error)
{
    struct plan *plan = run->plan;
    const struct interpreter *python = run->engine->is_native ? plan->recipe.python : NULL;
    if (!entries)
        return true;
    if (plan->source.language != LANGUAGE_PYTHON && plan->source.language != LANGUAGE_SHELL) {
        if (plan->request.packages == yyjson_obj_get(yyjson_doc_get_root(run->broker.policy->defaults), "packages"))
            return true;
        fail(error, ERROR_INVALID_REQUEST, "packages are Python's, and the language is %s",
             language_name(plan->source.language));
        return with_hint(error, "an npm package goes in node_modules beside the file");
    }
    struct package_target target = {
        python ? python->path : NULL, python ? python->tag : NULL, plan->request.allow_weaker, serve_broker, run,
        run->engine->is_machine};
    return packages_provide(entries, target, run->supervisor->folder, run->options->cancel, set, error);
}

static bool compile(struct run *run, struct error *error)
{
    struct plan *plan = run->plan;
    struct supervisor *supervisor = run->supervisor;
    struct wait wait = {clock_now() + larger(plan->request.limits.timeout, LEAST_COMPILE_TIME), run->options->cancel};
    run->broker.language = plan->source.language;
    if (plan->source.language == LANGUAGE_RUST)
        return rust_plan_compile(run, wait, error);
    if (plan->source.language != LANGUAGE_TYPESCRIPT)
        return true;
    if (run->stay && plan->source.text.length == 0)
        return true;
    if (run->engine->expect && !run->stay)
        run->engine->expect(run->engine_state, &plan->recipe);
    return typescript_compile(&supervisor->compilers, plan->source.name, plan->source.text, plan->request.allow_weaker,
                              wait, &plan->compiled, error);
}

/* A plan was held to the ceiling as it was frozen, and Cloche's own calls in a live sandbox have limits of their own.
 */
static bool hold_to_policy(const struct run *run, struct request *request, struct error *error)
{
    const struct policy *policy = run->broker.policy;
    return !policy->is_ceiling || run->options->plan ||
           (ceiling_hold_grants(policy, request, error) &&
            (run->options->is_own || ceiling_hold_limits(policy, request, error)));
}

bool run_is_recorded(const struct run_options *options)
{
    const struct policy *policy = options->policy;
    return !options->is_own && (options->token || options->plan || options->is_from_console ||
                                (policy && (policy->wallet.name.length || policy->has_gates)));
}

static bool check_planned(const struct run *run, struct error *error)
{
    if (!run->broker.policy->needs_plans || run->options->plan)
        return true;
    fail(error, ERROR_DENIED, "the policy has approval = \"every-run\", so nothing runs but an approved plan");
    return with_hint(error, "submit the request to POST /v1/plans, have a person approve it, and attempt it; a live "
                            "sandbox cannot be planned");
}

/* Over HTTP it is that of the body, which the caller can check. On the command line the flags are part of it. */
static struct digest digest_request(const struct run *run, struct slice text)
{
    const struct request_layers *flags = &run->options->layers;
    if (run->stay || (!flags->overrides && !flags->defaults))
        return digest_of(text);
    SCOPED_BUFFER struct buffer whole = {0};
    buffer_append(&whole, text);
    json_write_value(&whole, flags->overrides ? flags->overrides : flags->defaults);
    return digest_of(buffer_slice(&whole));
}

bool run_read(struct run *run, struct slice text, struct envelope *envelope, struct error *error)
{
    struct plan *plan = run->plan;
    if (!job_name(envelope, error))
        return false;
    struct request_layers layers = run->options->layers;
    layers.policy = yyjson_doc_get_root(run->broker.policy->defaults);
    bool parsed = request_parse(&plan->request, text, layers, error);
    if (plan->request.id)
        json_write_value(&envelope->id, plan->request.id);
    if (parsed && run->stay && plan->request.record) {
        fail(error, ERROR_INVALID_REQUEST, "a live sandbox cannot be recorded");
        return with_hint(error, "leave out record, or set it to false if the policy has it");
    }
    if (parsed && run->stay && plan->request.tests) {
        fail(error, ERROR_INVALID_REQUEST, "a live sandbox cannot have tests: each needs a fresh one");
        return with_hint(error, "give them to a run of its own");
    }
    if (parsed && run->stay && plan->request.pure) {
        fail(error, ERROR_INVALID_REQUEST, "a live sandbox cannot be pure: it keeps state and files between calls");
        return with_hint(error, "give pure code a run of its own");
    }
    if (!parsed || !hold_to_policy(run, &plan->request, error) ||
        !source_load(&plan->source, &plan->request, run->options->cancel, error) ||
        !purity_check_language(&plan->request, plan->source.language, error))
        return false;
    envelope->language = plan->source.language;
    if (run_is_recorded(run->options)) {
        run->record.request = digest_request(run, text);
        run->record.source = digest_of(plan->source.text);
    }
    return true;
}

static bool complete(struct run *run, struct error *error)
{
    struct plan *plan = run->plan;
    const struct stay *stay = run->stay;
    if (stay) {
        plan->request.limits.max_retries = 0;
        plan->live_members = stay->members;
    }
    const struct policy *policy = run->broker.policy;
    plan->recipe.is_sensitive =
        policy->secret_count || policy->wallet.name.length || policy->has_gates || run->options->plan;
    if (!compile(run, error) || !plan_complete(plan, run->engine->is_native, error))
        return false;
    if (stay) {
        plan->launch.idle_timeout = add_saturating(stay->idle_timeout, IDLE_GRACE);
        plan->launch.copy = stay->copy;
        plan->launch.state = stay->state;
    }
    return true;
}

static bool begin_record(struct run *run, const struct envelope *envelope, struct error *error)
{
    struct record *record = &run->record;
    record->token = run->options->token;
    record->plan = run->options->plan;
    record->policy = run->broker.policy->digest;
    record->is_from_console = run->options->is_from_console;
    run->broker.run_id = envelope->run_id;
    if (!run_is_recorded(run->options))
        return true;
    if (!runtime_describe(run, &record->runtime, error) ||
        !record_begin(run->supervisor->ledger, record, envelope->run_id, error))
        return false;
    run->sighting = sighting_begin(run->supervisor->activity, envelope->run_id, record->token);
    return true;
}

bool run_execute(struct run *run, struct envelope *envelope, struct error *error)
{
    struct plan *plan = run->plan;
    envelope->engine = run->engine->name;
    envelope->has_fuel = run->engine->counts_fuel;
    if (!check_planned(run, error) || !begin_record(run, envelope, error))
        return false;
    envelope->was_attempted = true;
    if (!complete(run, error))
        return false;
    /* Rust's imports have all been found by now, and its module would not stop short of the code. */
    if (run->broker.gathering && plan->source.language == LANGUAGE_RUST)
        return true;
    (plan->request.tests ? scoring_run : job_run_top_level)(run, envelope);
    broker_close(&run->broker);
    return true;
}

void run_begin(struct run *run, struct supervisor *supervisor, const struct run_options *options, struct plan *plan)
{
    static const struct policy no_policy;
    *run = (struct run){supervisor, options, plan};
    run->broker = (struct broker){options->policy ? options->policy : &no_policy,
                                  &plan->request,
                                  .folder = supervisor->folder,
                                  .compilers = &supervisor->compilers,
                                  .service = serve_broker,
                                  .service_context = run,
                                  .ledger = supervisor->ledger,
                                  .token = options->token,
                                  .on_petition = options->on_petition,
                                  .petition_context = options->context,
                                  .is_shut = options->is_own,
                                  .park.may_park = options->policy && options->policy->has_gates};
    if (!options->is_own)
        run_log_expect(supervisor->log);
}

void run_end(struct run *run, struct envelope *envelope, const struct error *error)
{
    if (error->type)
        outcome_fail(&envelope->outcome, error);
    if (error->type && run->plan->source.language == LANGUAGE_RUST)
        rust_plan_describe(run->plan, &envelope->outcome.failure);
    else if (error->type == ERROR_SYNTAX)
        plan_describe_syntax_error(run->plan, &envelope->outcome.failure);
    if (!envelope->tests.length)
        scoring_skip(&run->plan->request, 0, envelope);
    scrub_envelope(run->broker.policy, envelope);
    struct error unrecorded;
    if (run->record.has_begun && !record_end(run->supervisor->ledger, &run->record, envelope, &unrecorded))
        outcome_fail(&envelope->outcome, &unrecorded);
    record_free(&run->record);
    sighting_end(&run->sighting);
    if (!run->options->is_own)
        run_log_add(run->supervisor->log, envelope, NULL, run->plan->source.name);
}

static bool run_once(struct run *run, struct slice request, struct envelope *envelope, struct error *error)
{
    struct plan *plan = run->plan;
    if (!run_read(run, request, envelope, error) || !check_planned(run, error) ||
        !plan_grant(plan, run->broker.policy, run->supervisor->folder, error) || !choice_make(run, error))
        return false;
    envelope->engine = run->engine->name;
    if (!run_provide_packages(run, plan->request.packages, &plan->packages, error))
        return false;
    plan->recipe.packages = plan->packages.folder.length ? &plan->packages : NULL;
    return run_execute(run, envelope, error);
}

void supervisor_run(struct supervisor *supervisor, struct slice request, const struct run_options *options,
                    struct envelope *envelope)
{
    if (options->policy && options->policy->needs_plans && !options->token && !options->plan) {
        frozen_run(supervisor, request, options, envelope);
        return;
    }
    struct plan plan = {0};
    struct run run;
    struct error error = {0};
    *envelope = (struct envelope){0};
    run_begin(&run, supervisor, options, &plan);
    if (run_once(&run, request, envelope, &error))
        error.type = ERROR_NONE;
    run_end(&run, envelope, &error);
    plan_free(&plan);
}

static bool compile_alone(struct run *run, struct slice request, struct envelope *envelope, struct error *error)
{
    if (!run_read(run, request, envelope, error) || !check_planned(run, error))
        return false;
    if (run->plan->source.language != LANGUAGE_RUST) {
        fail(error, ERROR_INVALID_REQUEST, "only Rust is compiled to a module, and the language is %s",
             language_name(run->plan->source.language));
        return with_hint(error, "set language to rust");
    }
    if (!choice_make(run, error))
        return false;
    envelope->engine = run->engine->name;
    envelope->was_attempted = true;
    return compile(run, error);
}

bool supervisor_compile(struct supervisor *supervisor, struct slice request, const struct run_options *options,
                        struct buffer *module, struct envelope *envelope)
{
    struct plan plan = {0};
    struct run run;
    struct error error = {0};
    *envelope = (struct envelope){0};
    run_begin(&run, supervisor, options, &plan);
    bool is_built = compile_alone(&run, request, envelope, &error);
    buffer_append(module, buffer_slice(&plan.rust.module));
    is_built = is_built && (!module->failed || fail_no_memory(&error));
    if (!is_built)
        run_end(&run, envelope, &error);
    plan_free(&plan);
    return is_built;
}

void supervisor_refuse(const struct error *error, struct envelope *envelope)
{
    *envelope = (struct envelope){0};
    struct error unnamed;
    outcome_fail(&envelope->outcome, job_name(envelope, &unnamed) ? error : &unnamed);
}

static bool serve_once(struct supervisor *supervisor, const char *language, const char *code, struct slice input,
                       bool allow_weaker, struct wait wait, struct buffer *result, struct error *error)
{
    SCOPED_BUFFER struct buffer request = {0};
    uint64_t left = wait.deadline - smaller(wait.deadline, clock_now());
    buffer_format(
        &request,
        "{\"engine\":\"wasm\",\"language\":\"%s\",\"allow_weaker\":%s,\"cpu\":\"5s\",\"timeout\":\"%zums\",\"code\":",
        language, allow_weaker ? "true" : "false", (size_t)(left / MILLISECOND + 1));
    json_write_string(&request, slice_of(code));
    json_next(&request, "input");
    buffer_append(&request, input);
    buffer_append_byte(&request, '}');
    __attribute__((cleanup(envelope_free))) struct envelope envelope;
    supervisor_run(supervisor, buffer_slice(&request), &(struct run_options){.cancel = wait.cancel, .is_own = true},
                   &envelope);
    const struct failure *failure = &envelope.outcome.failure;
    buffer_append(result, buffer_slice(&envelope.outcome.result));
    if (!failure->type)
        return !result->failed || fail_no_memory(error);
    fail(error, failure->type, "%s", buffer_text(&failure->message));
    return failure->type == ERROR_UNAVAILABLE && with_hint(error, "%s", buffer_text(&failure->hint));
}

/* The code has no grant, so it may be repeated: one worker's death should not keep a server from starting. */
bool supervisor_serve(struct supervisor *supervisor, const char *language, const char *code, struct slice input,
                      bool allow_weaker, struct wait wait, struct buffer *result, struct error *error)
{
    for (int retries = 0; !serve_once(supervisor, language, code, input, allow_weaker, wait, result, error);
         retries++) {
        if (retries == OWN_RETRIES || error->type != ERROR_INTERNAL || clock_now() >= wait.deadline)
            return false;
        *error = (struct error){0};
    }
    return true;
}
