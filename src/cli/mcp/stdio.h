/* MCP on standard input and output: a message a line, and a thread for each request that may take time. */
#pragma once

#include "supervisor/supervisor.h"

/* Serves until the input ends and its requests have been answered. It gives them up if `cancel` becomes readable, or
 * if the output is closed. `policy` is a ceiling. */
MUST_CHECK bool mcp_stdio_serve(struct supervisor *supervisor, const struct policy *policy, int cancel,
                                struct error *error);
