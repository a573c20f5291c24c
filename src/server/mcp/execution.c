#include "server/mcp/execution.h"

/* Each but the first follows another call that has ended the sandbox, or its interpreter. */
#define MOST_TRIES 8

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

static bool changes_language(const struct mcp_call *call, const struct sandbox *sandbox)
{
    enum language own = sandbox_language(sandbox);
    enum language asked = call->language ? language_from_word(json_text(call->language)) : own;
    bool are_scripts = (own == LANGUAGE_JAVASCRIPT || own == LANGUAGE_TYPESCRIPT) &&
                       (asked == LANGUAGE_JAVASCRIPT || asked == LANGUAGE_TYPESCRIPT);
    return asked != LANGUAGE_UNKNOWN && asked != own && !are_scripts;
}

/* Runs the call beside the files that the last interpreter left. False, with no envelope, if that cannot be done. */
static bool run_restarted(struct mcp_execution *execution, struct registry_entry *entry)
{
    if (changes_language(execution->call, entry->sandbox))
        return false;
    if (!prepare(execution, mcp_call_draft_settings))
        return true;
    execution->call->has_restarted |= execution->restart(execution, entry);
    enum error_type failure = execution->envelope->outcome.failure.type;
    if (failure == ERROR_CANCELLED || failure == ERROR_BUSY)
        return true;
    envelope_free(execution->envelope);
    if (!failure)
        run(execution, entry);
    return !failure;
}

/* False, with no envelope, if none of the call has run because the sandbox had ended, so that it can be made again. */
static bool run_named(struct mcp_execution *execution)
{
    struct envelope *envelope = execution->envelope;
    struct registry_entry *entry = enter(execution);
    if (!entry)
        return true;
    if (execution->call->has_opened || sandbox_state(entry->sandbox) != SANDBOX_WITHOUT_INTERPRETER) {
        run(execution, entry);
    } else if (!run_restarted(execution, entry)) {
        registry_discard(entry, &execution->user);
        return false;
    }
    registry_leave(entry, &execution->user);
    if (envelope->outcome.failure.type != ERROR_SANDBOX_GONE || envelope->was_attempted || execution->call->has_opened)
        return true;
    envelope_free(envelope);
    return false;
}

void mcp_execute(struct mcp_execution *execution)
{
    if (!execution->call->sandbox.length) {
        run(execution, NULL);
        return;
    }
    for (int tries = 0; tries < MOST_TRIES; tries++)
        if (run_named(execution))
            return;
    supervisor_refuse(&(struct error){ERROR_SANDBOX_GONE,
                                      "other calls to the sandbox kept ending it, so this one did not run",
                                      "make one call at a time"},
                      execution->envelope);
}
