/* The routes for runs and plans. */
#include "authority/run_entry.h"
#include "server/routes.h"
#include "server/work.h"
#include "supervisor/plans/plan.h"

bool serve_run(struct exchange *exchange, struct error *error)
{
    struct tenant *tenant = exchange->tenant;
    struct work work;
    if (!work_begin(&work, exchange, work_weigh(exchange, tenant), error))
        return false;
    struct envelope envelope;
    work_allow_stream(&work);
    supervisor_run(&tenant->supervisor, exchange->body, &work.options, &envelope);
    return work_answer(&work, &envelope, error);
}

bool serve_compile(struct exchange *exchange, struct error *error)
{
    struct tenant *tenant = exchange->tenant;
    struct work work;
    return work_begin(&work, exchange, work_weigh(exchange, tenant), error) &&
           work_compile(&work, &tenant->supervisor, error);
}

static bool serve_record(struct exchange *exchange, typeof(run_entry_find_envelope) *find, struct error *error)
{
    SCOPED_BUFFER struct buffer json = {0};
    return find(exchange->server->supervisor->ledger, &exchange->tenant->token, exchange->parameters[0], &json,
                error) &&
           exchange_hold(exchange, smaller(json.length, exchange->server->settings.max_body), error) &&
           exchange_answer_json(exchange, HTTP_STATUS_OK, &json);
}

bool serve_envelope(struct exchange *exchange, struct error *error)
{
    return serve_record(exchange, run_entry_find_envelope, error);
}

bool serve_receipt(struct exchange *exchange, struct error *error)
{
    return serve_record(exchange, run_entry_find_receipt, error);
}

/* Freezing compiles, installs and copies, so it takes a slot as a run does. */
bool serve_freeze(struct exchange *exchange, struct error *error)
{
    struct work work;
    if (!work_begin(&work, exchange, 0, error))
        return false;
    SCOPED_BUFFER struct buffer json = {0};
    bool is_made = plan_freeze(&exchange->tenant->supervisor, exchange->body, &work.options, &json, error);
    work_end(&work);
    return is_made && exchange_answer_json(exchange, HTTP_STATUS_CREATED, &json);
}

static bool find_plan(const struct exchange *exchange, struct approval_request *plan, struct error *error)
{
    struct slice id = exchange->parameters[0];
    bool is_found = approval_find(exchange->server->supervisor->ledger, &exchange->tenant->token, id, plan, error);
    if (is_found ? !plan->is_plan : error->type == ERROR_NOT_FOUND)
        return fail(error, ERROR_NOT_FOUND, "there is no plan %.*s", SHOWN(id));
    return is_found;
}

bool serve_plan(struct exchange *exchange, struct error *error)
{
    __attribute__((cleanup(approval_request_free))) struct approval_request plan = {0};
    if (!find_plan(exchange, &plan, error))
        return false;
    SCOPED_BUFFER struct buffer json = {0};
    buffer_format(&json, "{\"plan_id\":\"%s\",\"digest\":\"%s\",\"expires_at\":", plan.id, plan.digest.hex);
    ledger_write_time(&json, plan.expires_at);
    buffer_format(&json, ",\"state\":\"%s\"}", plan.state);
    return exchange_answer_json(exchange, HTTP_STATUS_OK, &json);
}

bool serve_attempt(struct exchange *exchange, struct error *error)
{
    struct tenant *tenant = exchange->tenant;
    struct work work;
    if (!work_begin(&work, exchange, tenant_ceiling(tenant)->ram + tenant_ceiling(tenant)->disk, error))
        return false;
    SCOPED_BUFFER struct buffer json = {0};
    work_allow_stream(&work);
    bool was_attempted = plan_attempt(&tenant->supervisor, exchange->parameters[0], &work.options, &json, error);
    return work_answer_json(&work, was_attempted ? &json : NULL, error);
}
