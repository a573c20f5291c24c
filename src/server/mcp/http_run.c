#include "server/mcp/http_run.h"

#include "server/mcp/execution.h"
#include "server/serve_sandboxes.h"
#include "supervisor/plans/plan.h"

struct task {
    struct mcp_execution execution;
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

static struct registry_entry *open_sandbox(struct mcp_execution *execution)
{
    struct error error;
    struct registry_entry *entry =
        exchange_open_sandbox(((struct task *)execution)->exchange, &execution->user, &error);
    if (!entry)
        supervisor_refuse(&error, execution->envelope);
    return entry;
}

static void run(struct mcp_execution *execution, struct registry_entry *entry)
{
    struct task *task = (struct task *)execution;
    struct exchange *exchange = task->exchange;
    struct work *work = &task->work;
    struct error error;
    if (entry) {
        work_prepare_call(work, exchange, entry);
    } else if (!work_begin(work, exchange, work_weigh(exchange, exchange->tenant), &error)) {
        supervisor_refuse(&error, execution->envelope);
        return;
    }
    work->options.context = task;
    work->options.on_waiting = on_waiting;
    /* A tool has no way to come back with a plan's id, so the call itself waits for the person, as a local one does. */
    if (entry)
        sandbox_run(entry->sandbox, exchange->body, &work->options, execution->envelope);
    else
        (task->job->policy->needs_plans ? plan_run : supervisor_run)(task->job->supervisor, exchange->body,
                                                                     &work->options, execution->envelope);
    work_end_run(work, execution->envelope);
}

static bool restart(struct mcp_execution *execution, struct registry_entry *entry)
{
    struct task *task = (struct task *)execution;
    work_prepare_call(&task->work, task->exchange, entry);
    bool has_restarted = sandbox_restart_if_lost(entry->sandbox, &task->work.options, execution->envelope);
    work_end(&task->work);
    return has_restarted;
}

void http_run(struct exchange *exchange, struct mcp_job *job, struct mcp_call *call, struct envelope *envelope)
{
    struct task task = {{call,
                         envelope,
                         &exchange->server->registry,
                         exchange->tenant,
                         {&exchange->peer->cancellation},
                         &exchange->request,
                         open_sandbox,
                         run,
                         restart},
                        exchange,
                        job};
    mcp_execute(&task.execution);
    struct error error = {ERROR_CANCELLED};
    if (envelope->outcome.failure.type == ERROR_CANCELLED && exchange->peer->cancellation.reason != ERROR_CANCELLED)
        exchange_explain(exchange, &error);
    if (error.type != ERROR_CANCELLED)
        outcome_stop(&envelope->outcome, &error);
}
