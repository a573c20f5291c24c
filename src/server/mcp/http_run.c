#include "server/mcp/http_run.h"

#include "server/serve_sandboxes.h"
#include "server/work.h"
#include "supervisor/plans/plan.h"

struct task {
    struct work work;
    struct exchange *exchange;
    struct mcp_job *job;
    struct mcp_call *call;
    struct envelope *envelope;
};

static void on_waiting(void *context, const struct approval_request *approval)
{
    struct task *task = context;
    admission_park(&task->work.ticket);
    job_table_announce(task->job, approval);
}

/* Takes the answer of work_begin() or its like. A refusal fills in the envelope. */
static bool enter(struct task *task, bool is_admitted, const struct error *error)
{
    if (is_admitted)
        task->work.options.on_waiting = on_waiting;
    else
        supervisor_refuse(error, task->envelope);
    return is_admitted;
}

static void end(struct task *task)
{
    const struct envelope *envelope = task->envelope;
    if (envelope->was_attempted)
        metrics_count_run(&task->exchange->server->metrics, envelope->outcome.failure.type,
                          clock_now() - task->work.start);
    work_end(&task->work);
}

/* A tool has no way to come back with a plan's id, so the call itself waits for the person, as a local one does. */
static void run_fresh(struct task *task)
{
    struct mcp_job *job = task->job;
    struct exchange *exchange = task->exchange;
    struct error error;
    /* No argument of a tool lowers either. */
    const struct limits *ceiling = tenant_ceiling(exchange->tenant);
    struct ticket ticket = {.memory = ceiling->ram + ceiling->disk};
    if (!enter(task, work_begin(&task->work, exchange, exchange->tenant, ticket, &error), &error))
        return;
    (job->policy->needs_plans ? plan_run : supervisor_run)(job->supervisor, buffer_slice(&task->call->request),
                                                           &task->work.options, task->envelope);
    end(task);
}

static struct box *open_box(struct task *task, struct cancel_link *cancel_link)
{
    struct box *box = NULL;
    struct error error;
    task->exchange->body = buffer_slice(&task->call->settings);
    if (exchange_open_box(task->exchange, &box, cancel_link, &error))
        return box;
    supervisor_refuse(&error, task->envelope);
    return NULL;
}

static struct box *enter_box(struct task *task, struct cancel_link *cancel_link)
{
    struct exchange *exchange = task->exchange;
    struct slice name = task->call->sandbox;
    for (;;) {
        struct box *box = sandboxes_enter_named(&exchange->server->sandboxes, exchange->tenant, name, cancel_link);
        task->call->has_opened = !box;
        if (box || !(box = open_box(task, cancel_link)) || box_take_name(box, name))
            return box;
        __attribute__((cleanup(envelope_free))) struct envelope closing;
        box_close(box, cancel_link, &closing);
        box_leave(box, cancel_link);
    }
}

static void run_named(struct task *task)
{
    struct cancel_link cancel_link = {&task->exchange->peer->cancellation};
    struct box *box = enter_box(task, &cancel_link);
    if (!box)
        return;
    struct error error;
    task->exchange->body = buffer_slice(&task->call->request);
    if (enter(task, work_begin_call(&task->work, task->exchange, box, &error), &error)) {
        work_call(&task->work, box, false, task->envelope);
        end(task);
    }
    box_leave(box, &cancel_link);
}

void http_run(struct exchange *exchange, struct mcp_job *job, struct mcp_call *call, struct envelope *envelope)
{
    struct task task = {.exchange = exchange, job, call, envelope};
    (call->sandbox.length ? run_named : run_fresh)(&task);
    if (mcp_found_gone(envelope) && !call->has_opened) {
        envelope_free(envelope);
        run_named(&task);
    }
    struct error error = {ERROR_CANCELLED};
    if (envelope->outcome.failure.type == ERROR_CANCELLED && exchange->peer->cancellation.reason != ERROR_CANCELLED)
        exchange_explain(exchange, &error);
    if (error.type != ERROR_CANCELLED)
        outcome_stop(&envelope->outcome, &error);
}
