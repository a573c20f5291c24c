/* A plan has no state of its own: it is a petition, whose subject says all that the attempt will do. */
#include "supervisor/frozen.h"

#include "authority/record.h"
#include "base/text.h"
#include "broker/gate.h"
#include "model/fields.h"
#include "supervisor/choice.h"
#include "supervisor/frozen_subject.h"
#include "supervisor/frozen_thaw.h"
#include "supervisor/run.h"

#define DEFAULT_PATIENCE (3600 * SECOND)
#define POLL_TIME (20 * MILLISECOND)
#define SCOPED_PETITION __attribute__((cleanup(petition_free)))
#define SCOPED_ENVELOPE __attribute__((cleanup(envelope_free)))

/* The fields that a subject holds or settles. */
#define FROZEN_FIELDS                                                                                                  \
    "id code file language engine python default_python packages input args entry stdin files env_variables seed "     \
    "timeout cpu compute ram disk max_output max_processes max_retries allow_weaker allowed_files allowed_hosts "      \
    "max_requests requests_per_second max_sent max_received trust_file record tests pure allowed_imports"

static bool check_request(struct request *request, struct error *error)
{
    if (request->limits.max_retries && request_asks(request, "max_retries")) {
        fail(error, ERROR_INVALID_REQUEST, "a plan cannot have max_retries: one approval allows one attempt");
        return with_hint(error, "leave out max_retries (--retries)");
    }
    if (request->trust_file && request_asks(request, "trust_file")) {
        fail(error, ERROR_INVALID_REQUEST, "a plan cannot have trust_file: its grants are fixed before the code runs");
        return with_hint(error, "leave out trust_file, and grant what the tasks ask for");
    }
    request->limits.max_retries = 0;
    request->trust_file = false;
    for (size_t i = 0; i < request->mounts.count; i++) {
        if (!request->mounts.items[i].is_writable)
            continue;
        fail(error, ERROR_INVALID_REQUEST, "a plan cannot have the writable mount at %s: it runs on frozen copies",
             request->mounts.items[i].guest.data);
        return with_hint(error, "%s, and have the code write in output/",
                         request_asks(request, "allowed_files")
                             ? "mount it read-only"
                             : "it comes from the policy: pass allowed_files (--mount) with read-only folders, or []");
    }
    return true;
}

/* A field that the subject does not know would be lost on the way to the attempt. */
static bool check_fields(const struct request *request, struct error *error)
{
    for (const struct field *field = request_fields; field->name; field++)
        if (request_gives(request, field->name) &&
            !slice_is(text_nearest(slice_of(field->name), FROZEN_FIELDS), field->name))
            return fail(error, ERROR_INVALID_REQUEST, "a plan cannot have %s", field->name);
    return true;
}

/* `envelope` is only named. */
static bool freeze(struct run *run, struct slice request, struct envelope *envelope, struct petition *petition,
                   struct error *error)
{
    struct plan *plan = run->plan;
    const struct policy *policy = run->broker.policy;
    struct ledger *ledger = run->supervisor->ledger;
    if (!run_read(run, request, envelope, error) || !check_request(&plan->request, error) ||
        !plan_grant(plan, policy, run->supervisor->folder, error) || !choice_make(run, error) ||
        !check_fields(&plan->request, error) ||
        !run_provide_packages(run, plan->request.packages, &plan->packages, error))
        return false;
    plan->recipe.packages = plan->packages.folder.length ? &plan->packages : NULL;
    SCOPED_STORE struct frozen_store store = {ledger, run->options->cancel, -1};
    petition->is_plan = true;
    return frozen_subject_write(run, &store, &petition->subject, error) &&
           approval_ask(ledger, run->options->token,
                        policy->approval_timeout ? policy->approval_timeout : DEFAULT_PATIENCE, petition, error);
}

bool frozen_make(struct supervisor *supervisor, struct slice request, const struct run_options *options,
                 struct buffer *answer, struct error *error)
{
    __attribute__((cleanup(plan_free))) struct plan plan = {0};
    SCOPED_ENVELOPE struct envelope unused = {0};
    SCOPED_PETITION struct petition petition = {0};
    struct run run;
    run_begin(&run, supervisor, options, &plan);
    if (!freeze(&run, request, &unused, &petition, error))
        return false;
    buffer_format(answer, "{\"plan_id\":\"%s\",\"digest\":\"%s\",\"expires_at\":", petition.id, petition.digest.hex);
    ledger_write_time(answer, petition.expires_at);
    buffer_append_byte(answer, '}');
    return !answer->failed || fail_no_memory(error);
}

/* False if the plan no longer holds together. Otherwise `envelope` is the run's, which may still be a refusal. */
static bool attempt(struct supervisor *supervisor, const struct petition *petition, const struct run_options *options,
                    const struct request *caller, struct envelope *envelope, struct error *error)
{
    SCOPED_THAWED struct thawed thawed = {0};
    if (!frozen_thaw(&thawed, buffer_slice(&petition->subject), caller, options->cancel, error))
        return false;
    struct run_options own = *options;
    own.layers = (struct request_layers){.frozen = &thawed.parts};
    own.plan = petition;
    envelope_free(envelope);
    supervisor_run(supervisor, buffer_slice(&thawed.request), &own, envelope);
    return true;
}

static bool is_in_state(const struct petition *petition, const char *state)
{
    return strcmp(petition->state, state) == 0;
}

static bool find_own(struct ledger *ledger, const struct token *token, struct slice id, struct petition *petition,
                     struct error *error)
{
    bool is_found = approval_find(ledger, token, id, petition, error);
    if (!is_found && error->type != ERROR_NOT_FOUND)
        return false;
    if (!is_found || !petition->is_plan)
        return fail(error, ERROR_NOT_FOUND, "there is no plan %.*s", SHOWN(id));
    return strcmp(petition->line, token ? token->line : "") == 0 ||
           fail(error, ERROR_DENIED, "only the token that made a plan may attempt it");
}

static bool refuse_unapproved(const struct petition *petition, struct error *error)
{
    if (is_in_state(petition, "pending")) {
        fail(error, ERROR_DENIED, "the plan %s has not been approved", petition->id);
        return with_hint(error, "a person approves it with: cloche approve %s", petition->id);
    }
    fail(error, ERROR_DENIED, "the plan %s %s %s", petition->id, is_in_state(petition, "expired") ? "has" : "was",
         petition->state);
    return with_hint(error, "make a new plan");
}

static bool await_envelope(struct ledger *ledger, const struct petition *petition, const struct run_options *options,
                           struct buffer *envelope, struct error *error)
{
    while (!record_find_envelope(ledger, options->token, slice_of(petition->run_id), envelope, error)) {
        if (error->type != ERROR_CONFLICT)
            return false;
        if (wait_for(-1, 0, (struct wait){clock_now() + POLL_TIME, options->cancel}) == WAIT_CANCELLED)
            return fail(error, ERROR_CANCELLED, "the wait for the plan's attempt was cancelled");
    }
    *error = (struct error){0};
    return true;
}

bool frozen_attempt(struct supervisor *supervisor, struct slice id, const struct run_options *options,
                    struct buffer *envelope, struct error *error)
{
    SCOPED_PETITION struct petition petition = {0};
    SCOPED_ENVELOPE struct envelope made = {0};
    if (!find_own(supervisor->ledger, options->token, id, &petition, error))
        return false;
    if (is_in_state(&petition, "used"))
        return await_envelope(supervisor->ledger, &petition, options, envelope, error);
    if (!is_in_state(&petition, "approved"))
        return refuse_unapproved(&petition, error);
    if (attempt(supervisor, &petition, options, NULL, &made, error)) {
        if (made.was_attempted) {
            envelope_write(envelope, &made);
            return !envelope->failed || fail_no_memory(error);
        }
        fail(error, made.outcome.failure.type, "%s", buffer_text(&made.outcome.failure.message));
        error_set_hint(error, "%s", buffer_text(&made.outcome.failure.hint));
    }
    /* Another attempt may have won meanwhile, and the plan's files may have gone with it. */
    SCOPED_PETITION struct petition now = {0};
    struct error ignored;
    if (!find_own(supervisor->ledger, options->token, id, &now, &ignored))
        return false;
    if (is_in_state(&now, "used"))
        return await_envelope(supervisor->ledger, &now, options, envelope, error);
    return !is_in_state(&now, "approved") && refuse_unapproved(&now, error);
}

void frozen_run(struct supervisor *supervisor, struct slice request, const struct run_options *options,
                struct envelope *envelope)
{
    __attribute__((cleanup(plan_free))) struct plan plan = {0};
    SCOPED_PETITION struct petition petition = {0};
    struct run run;
    struct error error = {0};
    *envelope = (struct envelope){0};
    run_begin(&run, supervisor, options, &plan);
    if (!freeze(&run, request, envelope, &petition, &error) ||
        !gate_settle(&run.broker, &petition, options->cancel, &error) ||
        !(is_in_state(&petition, "approved") || refuse_unapproved(&petition, &error)) ||
        !attempt(supervisor, &petition, options, &plan.request, envelope, &error))
        run_end(&run, envelope, &error);
    frozen_tidy(supervisor->ledger);
}
