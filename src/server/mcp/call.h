/* The three tools, and a call of one: from its arguments to a request. No argument can name a grant. */
#pragma once

#include "server/registry.h"

struct mcp_tool {
    const char *name;
    const char *title;
    enum language language; /* LANGUAGE_UNKNOWN if an argument says */
};

/* It ends in a zeroed row. */
extern const struct mcp_tool mcp_tools[];

/* Its values are those of the message, and NULL where they were left out. */
struct mcp_call {
    const struct mcp_tool *tool;
    struct slice sandbox; /* its name; empty for a fresh one */
    yyjson_val *code;
    yyjson_val *language;
    yyjson_val *packages;
    yyjson_val *timeout;
    bool has_opened; /* these two are set by whoever does */
    bool has_restarted;
};

const struct mcp_tool *mcp_tool_find(struct slice name);

/* Appends the tool as `tools/list` has it. */
void mcp_tool_write(const struct mcp_tool *tool, const struct policy *policy, struct slice description,
                    struct buffer *out);

MUST_CHECK bool mcp_call_read(struct mcp_call *call, const struct mcp_tool *tool, yyjson_val *arguments,
                              const struct policy *policy, struct error *error);
bool mcp_call_equals(const struct mcp_call *one, const struct mcp_call *other);

/* Each adds to a draft: what a sandbox is opened with for the call, and the whole request. */
void mcp_call_draft_settings(const struct mcp_call *call, struct draft *draft);
void mcp_call_draft_request(const struct mcp_call *call, struct draft *draft);
