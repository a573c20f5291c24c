/* Takes a call to its sandbox, fresh or named, on either transport. */
#pragma once

#include "server/mcp/call.h"
#include "supervisor/sandbox/restart.h"

struct mcp_execution {
    struct mcp_call *call;
    struct envelope *envelope;
    struct registry *registry;
    struct tenant *owner;
    struct cancel_link user;
    yyjson_doc **document; /* where the transport finds the settings, or the request */

    /* Opens a sandbox and adds it, with `user`; or else fills in the envelope. */
    struct registry_entry *(*open)(struct mcp_execution *execution);
    /* Runs the request, without `entry` in a fresh sandbox, and fills in the envelope. */
    void (*run)(struct mcp_execution *execution, struct registry_entry *entry);
    /* As sandbox_restart_if_lost(). */
    bool (*restart)(struct mcp_execution *execution, struct registry_entry *entry);
};

/* A named sandbox is opened if there is none, and restarted if it has lost its interpreter. The caller frees the
 * envelope and the document. */
void mcp_execute(struct mcp_execution *execution);
