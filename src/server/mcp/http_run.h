/* A tool's call over HTTP, admitted and charged as the server's own runs and sandboxes are. */
#pragma once

#include "server/exchange.h"
#include "server/mcp/job.h"

/* The envelope is the caller's to free. */
void http_run(struct exchange *exchange, struct mcp_job *job, struct mcp_call *call, struct envelope *envelope);
