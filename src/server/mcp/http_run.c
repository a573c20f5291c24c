#include "server/mcp/http_run.h"

#include "server/work.h"
#include "supervisor/frozen.h"

struct task {
    struct work work;
    struct exchange *exchange;
    struct mcp_job *job;
    struct mcp_call *call;
    struct envelope *envelope;
};

static void on_petition(void *context, const struct petition *petition)
{
    struct task *task = context;
    admission_park(&task->work.ticket);
    desk_announce(task->job, petition);
}

/* No argument of a tool lowers either, so each call is charged the ceiling's. */
static uint64_t most_memory(const struct task *task)
{
    const struct limits *ceiling = tenant_ceiling(task->exchange->tenant);
    return ceiling->ram + ceiling->disk;
}

/* Each of these that fails has filled in the envelope. */
static bool begin(struct task *task, struct ticket ticket)
{
    struct error error;
    if (!work_begin(&task->work, task->exchange, task->exchange->tenant, ticket, &error)) {
        supervisor_refuse(&error, task->envelope);
        return false;
    }
    task->work.options.on_petition = on_petition;
    return true;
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
    if (!begin(task, (struct ticket){.memory = most_memory(task)}))
        return;
    (job->policy->needs_plans ? frozen_run : supervisor_run)(job->supervisor, buffer_slice(&task->call->request),
                                                             &task->work.options, task->envelope);
    end(task);
}

static struct box *open_box(struct task *task, struct tether *tether)
{
    struct tenant *owner = task->exchange->tenant;
    struct envelope *envelope = task->envelope;
    struct error error;
    if (!admission_take(&owner->party, RESOURCE_SANDBOXES, 1, &error)) {
        supervisor_refuse(&error, envelope);
        return NULL;
    }
    struct live *live =
        begin(task, (struct ticket){.memory = most_memory(task) + BOX_OVERHEAD})
            ? live_open(&owner->supervisor, buffer_slice(&task->call->settings), &task->work.options, envelope)
            : NULL;
    if (!live) {
        work_end(&task->work);
        admission_adjust(&owner->party, RESOURCE_SANDBOXES, 1, 0);
        return NULL;
    }
    struct box *box = sandboxes_add(&task->exchange->server->sandboxes, owner, live, NULL, false, envelope, tether);
    if (box)
        box_settle(box, STATE_KEPT, envelope->held + BOX_OVERHEAD + box->family->settings_size);
    work_end(&task->work);
    envelope_free(envelope);
    if (!box) {
        fail_no_memory(&error);
        supervisor_refuse(&error, envelope);
    }
    return box;
}

static struct box *enter_box(struct task *task, struct tether *tether)
{
    struct exchange *exchange = task->exchange;
    struct slice name = task->call->sandbox;
    for (;;) {
        struct box *box = sandboxes_enter_named(&exchange->server->sandboxes, exchange->tenant, name, tether);
        task->call->has_opened = !box;
        if (box || !(box = open_box(task, tether)) || box_take_name(box, name))
            return box;
        __attribute__((cleanup(envelope_free))) struct envelope closing;
        box_close(box, tether, &closing);
        box_leave(box, tether);
    }
}

static void run_named(struct task *task)
{
    struct envelope *envelope = task->envelope;
    struct tether tether = {&task->exchange->peer->stopper};
    struct box *box = enter_box(task, &tether);
    if (!box)
        return;
    uint64_t overhead = BOX_OVERHEAD + box->family->settings_size;
    bool *turn = box->family->shares_turn ? &box->family->is_turn_taken : &box->is_turn_taken;
    if (begin(task,
              (struct ticket){.memory = most_memory(task) + overhead, .paid = &box->held, .is_turn_taken = turn})) {
        live_run(box->live, buffer_slice(&task->call->request), false, &task->work.options, envelope);
        box_settle(box, envelope->outcome.state, envelope->outcome.ended ? envelope->held + overhead : box->held);
        end(task);
    }
    box_leave(box, &tether);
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
    if (envelope->outcome.failure.type == ERROR_CANCELLED && exchange->peer->stopper.reason != ERROR_CANCELLED)
        exchange_explain(exchange, &error);
    if (error.type != ERROR_CANCELLED)
        outcome_stop(&envelope->outcome, &error);
}
