/* A request that the supervisor makes in frames: for a guest that has no sockets, for a tool, or to an MCP server. */
#pragma once

#include "egress/session.h"

/* A thread's body. It closes the connection. */
void *fetch_serve(void *connection);
