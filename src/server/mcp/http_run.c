#include "server/mcp/http_run.h"

#include "server/mcp/named.h"
#include "server/serve_sandboxes.h"
#include "supervisor/plans/plan.h"

struct task {
    struct named_call named;
    struct exchange *exchange;
    struct mcp_job *job;
    struct work work;
};

static void on_waiting(void *context, const struct approval_request *approval)
{
    struct task *task = context;
    admission_park(&task->work.ticket);
    job_table_announce(task->job, approval);
}

static const struct run_options *options_of(struct task *task)
{
    task->work.options.context = task;
    task->work.options.on_waiting = on_waiting;
    return &task->work.options;
}

/* A tool has no way to come back with a plan's id, so the call itself waits for the person, as a local one does. */
static void run_fresh(struct task *task, struct mcp_call *call, struct envelope *envelope)
{
    struct mcp_job *job = task->job;
    struct error error;
    /* No argument of a tool lowers either. */
    const struct limits *ceiling = tenant_ceiling(task->exchange->tenant);
    if (!work_begin(&task->work, task->exchange, ceiling->ram + ceiling->disk, &error)) {
        supervisor_refuse(&error, envelope);
        return;
    }
    (job->policy->needs_plans ? plan_run : supervisor_run)(job->supervisor, buffer_slice(&call->request),
                                                           options_of(task), envelope);
    work_end_run(&task->work, envelope);
}

static struct registry_entry *open_named(struct named_call *named)
{
    struct exchange *exchange = ((struct task *)named)->exchange;
    struct error error;
    exchange->body = buffer_slice(&named->call->settings);
    struct registry_entry *entry = exchange_open_sandbox(exchange, &named->user, &error);
    if (!entry)
        supervisor_refuse(&error, named->envelope);
    return entry;
}

static void run_named(struct named_call *named, struct registry_entry *entry)
{
    struct task *task = (struct task *)named;
    task->exchange->body = buffer_slice(&named->call->request);
    work_prepare_call(&task->work, task->exchange, entry);
    sandbox_run(entry->sandbox, task->exchange->body, false, options_of(task), named->envelope);
    work_end_run(&task->work, named->envelope);
}

void http_run(struct exchange *exchange, struct mcp_job *job, struct mcp_call *call, struct envelope *envelope)
{
    struct task task = {{call,
                         envelope,
                         &exchange->server->registry,
                         exchange->tenant,
                         {&exchange->peer->cancellation},
                         open_named,
                         run_named},
                        exchange,
                        job};
    if (call->sandbox.length)
        named_call_run(&task.named);
    else
        run_fresh(&task, call, envelope);
    struct error error = {ERROR_CANCELLED};
    if (envelope->outcome.failure.type == ERROR_CANCELLED && exchange->peer->cancellation.reason != ERROR_CANCELLED)
        exchange_explain(exchange, &error);
    if (error.type != ERROR_CANCELLED)
        outcome_stop(&envelope->outcome, &error);
}
