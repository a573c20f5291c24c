/* A policy: defaults for requests, tools, and secrets. A zeroed struct grants nothing. It does not change while
 * runs use it. */
#pragma once

#include "cloche.h"
#include "model/engines.h"
#include "model/hosts.h"

#define MAX_TOOLS 1024
#define MAX_SECRETS 64

enum tool_kind {
    TOOL_COMMAND,
    TOOL_SQL,
    TOOL_CALLBACK,
};

struct tool {
    struct buffer name;
    enum tool_kind kind;
    bool has_effect;
    uint64_t timeout;
    struct buffer schema;      /* JSON, or empty */
    struct buffer schema_path; /* where to read it from, if it was not given in place */
    yyjson_val *command;
    yyjson_val *env_variables;
    struct buffer program; /* the command's program or the database, once found */
    cloche_tool_handler *handler;
    void *context;
};

struct secret {
    struct slice name;
    struct slice from_env;
    struct slice header;
    struct host_rules hosts;
    struct buffer placeholder;
    struct buffer value;
};

struct policy {
    struct buffer path; /* absolute; empty if it came from no file */
    struct buffer folder;
    yyjson_doc *document;
    yyjson_doc *defaults;
    unsigned engines; /* a bit for each that it names */
    struct tool *tools;
    size_t tool_count;
    struct secret secrets[MAX_SECRETS];
    size_t secret_count;
};

/* Reads `document`, which is the file's TOML as JSON. After a failure, `where` has the keys that lead to the
 * fault, as the items of a JSON array. */
MUST_CHECK bool policy_read(struct policy *policy, struct buffer *where, struct error *error);

/* Adds a tool from its table. With a handler, the table has its name and no command. */
MUST_CHECK bool policy_add_tool(struct policy *policy, struct slice name, yyjson_val *table,
                                cloche_tool_handler *handler, void *context, struct buffer *where, struct error *error);

bool policy_allows_engine(const struct policy *policy, enum engine_name name);
const struct tool *policy_find_tool(const struct policy *policy, struct slice name);
void tool_free(struct tool *tool);
void policy_free(struct policy *policy);

/* Checks that each key of `table` is one of `known`, which are separated by spaces. Those in `later` are the
 * contract's, but not yet this version's. */
MUST_CHECK bool policy_check_keys(yyjson_val *table, const char *known, const char *later, struct buffer *where,
                                  struct error *error);

/* Adds a key to `where`, and returns false. */
bool policy_blame(struct buffer *where, struct slice key);
