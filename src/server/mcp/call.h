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

struct mcp_call {
    struct slice sandbox;   /* its name; empty for a fresh one */
    struct buffer request;  /* JSON */
    struct buffer settings; /* JSON: what to open the sandbox with, if there is none of that name */
    bool has_opened;        /* set by whoever does */
};

const struct mcp_tool *mcp_tool_find(struct slice name);

/* Appends the tool as `tools/list` has it. */
void mcp_tool_write(const struct mcp_tool *tool, const struct policy *policy, struct slice description,
                    struct buffer *out);

/* Reads into a zeroed call. Free it either way. */
MUST_CHECK bool mcp_call_read(struct mcp_call *call, const struct mcp_tool *tool, yyjson_val *arguments,
                              const struct policy *policy, struct error *error);
bool mcp_call_equals(const struct mcp_call *one, const struct mcp_call *other);
void mcp_call_free(struct mcp_call *call);
