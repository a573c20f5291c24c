#include "server/mcp/named.h"

/* It goes round again only if another call has opened one first. */
static struct registry_entry *enter(struct named_call *named)
{
    struct slice name = named->call->sandbox;
    for (;;) {
        struct registry_entry *entry = registry_enter_named(named->registry, named->owner, name, &named->user);
        named->call->has_opened = !entry;
        if (entry || !(entry = named->open(named)) || registry_set_name(entry, name))
            return entry;
        registry_discard(entry, &named->user);
    }
}

static void run_once(struct named_call *named)
{
    struct registry_entry *entry = enter(named);
    if (!entry)
        return;
    named->run(named, entry);
    registry_leave(entry, &named->user);
}

void named_call_run(struct named_call *named)
{
    run_once(named);
    /* It was found to have ended before any of the call ran, so another can take its place. */
    if (named->envelope->outcome.failure.type == ERROR_SANDBOX_GONE && !named->envelope->was_attempted &&
        !named->call->has_opened) {
        envelope_free(named->envelope);
        run_once(named);
    }
}
