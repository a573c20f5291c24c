#include "server/mcp/execution.h"

static bool prepare(struct mcp_execution *execution, void (*write)(const struct mcp_call *, struct draft *))
{
    struct draft draft = {0};
    struct error error;
    write(execution->call, &draft);
    json_free(execution->document);
    if (!(*execution->document = draft_finish(&draft, &error)))
        supervisor_refuse(&error, execution->envelope);
    return *execution->document;
}

static void run(struct mcp_execution *execution, struct registry_entry *entry)
{
    if (prepare(execution, mcp_call_draft_request))
        execution->run(execution, entry);
}

/* It goes round again only if another call has opened one first. */
static struct registry_entry *enter(struct mcp_execution *execution)
{
    struct slice name = execution->call->sandbox;
    for (;;) {
        struct registry_entry *entry =
            registry_enter_named(execution->registry, execution->owner, name, &execution->user);
        execution->call->has_opened = !entry;
        if (entry || !prepare(execution, mcp_call_draft_settings) || !(entry = execution->open(execution)) ||
            registry_set_name(entry, name))
            return entry;
        registry_discard(entry, &execution->user);
    }
}

static void run_named(struct mcp_execution *execution)
{
    struct registry_entry *entry = enter(execution);
    if (!entry)
        return;
    run(execution, entry);
    registry_leave(entry, &execution->user);
}

void mcp_execute(struct mcp_execution *execution)
{
    struct envelope *envelope = execution->envelope;
    if (!execution->call->sandbox.length) {
        run(execution, NULL);
        return;
    }
    run_named(execution);
    /* It was found to have ended before any of the call ran, so another can take its place. */
    if (envelope->outcome.failure.type == ERROR_SANDBOX_GONE && !envelope->was_attempted &&
        !execution->call->has_opened) {
        envelope_free(envelope);
        run_named(execution);
    }
}
