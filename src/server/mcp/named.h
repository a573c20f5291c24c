/* A call to a named sandbox, on either transport. */
#pragma once

#include "server/mcp/call.h"

struct named_call {
    struct mcp_call *call;
    struct envelope *envelope;
    struct registry *registry;
    struct tenant *owner;
    struct cancel_link user;

    /* Opens a sandbox with the call's settings and adds it, with `user`; or else fills in the envelope. */
    struct registry_entry *(*open)(struct named_call *named);
    /* Runs the call's request, and fills in the envelope. */
    void (*run)(struct named_call *named, struct registry_entry *entry);
};

/* Runs the call in the sandbox that it names, which is opened if there is none. The caller frees the envelope. */
void named_call_run(struct named_call *named);
