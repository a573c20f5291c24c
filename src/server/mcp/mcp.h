/* The MCP server's methods, for either transport. */
#pragma once

#include "server/mcp/job_table.h"

/* Answers a request that is on the desk, or any message that has a fault, into an empty buffer. It may give the message
 * a fault. */
void mcp_answer(struct mcp_job *job, struct buffer *out);

/* Appends the three tools as a JSON array, with the description of what `policy` grants. */
void mcp_write_tools(const struct policy *policy, int cancel, struct buffer *out);
