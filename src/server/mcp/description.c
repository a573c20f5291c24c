/* What cannot be guessed comes first, since some clients cut a long description. */
#include "server/mcp/description.h"

#include <inttypes.h>

#include "base/text.h"
#include "broker/mcp/client.h"
#include "model/units.h"
#include "server/mcp/result.h"
#include "supervisor/rust_spec.h"

/* A model reads all of this in every conversation. Past the first size a tool is only named, and past the second not.
 */
#define MOST_DETAIL (48 * KILOBYTE)
#define MOST_LISTED (96 * KILOBYTE)
#define MOST_OF_SUMMARY KILOBYTE
#define MOST_OF_SCHEMA (4 * KILOBYTE)

/* For one of the policy's MCP servers to list its tools, and for all: an assistant does not wait long for ours. */
#define SERVER_PATIENCE (10 * SECOND)
#define PATIENCE (20 * SECOND)

/* No argument chooses the engine, and only wasm counts fuel or records. */
static bool may_run_natively(const struct policy *policy, enum engine_name name)
{
    const struct request *granted = &policy->granted;
    return policy_allows_engine(policy, name) && (granted->engine == ENGINE_AUTO || granted->engine == name) &&
           !granted->limits.fuel && !granted->record;
}

bool description_offers_shell(const struct policy *policy)
{
    return may_run_natively(policy, ENGINE_PROCESS) || may_run_natively(policy, ENGINE_VM);
}

/* Others wrote some of these texts, so none may start a line of its own. */
static void append_line(struct buffer *out, struct slice text)
{
    text = slice_trim(text);
    for (size_t i = 0; i < text.length; i++)
        buffer_append_byte(out, (char)larger((uint8_t)text.data[i], ' '));
}

/* Each string of `list`, up to any `end`, with commas between them. */
static void append_list(struct buffer *out, yyjson_val *list, char end)
{
    yyjson_arr_iter items = yyjson_arr_iter_with(list);
    for (yyjson_val *item = NULL; (item = yyjson_arr_iter_next(&items));) {
        struct slice text = json_text(item);
        buffer_append_text(out, item == yyjson_arr_get_first(list) ? "`" : ", `");
        append_line(out, slice_split(&text, end));
        buffer_append_byte(out, '`');
    }
}

static yyjson_val *key_of(const struct policy *policy, const char *key)
{
    return yyjson_obj_get(yyjson_doc_get_root(policy->document), key);
}

bool description_offers_rust(const struct policy *policy)
{
    return policy_allows_engine(policy, ENGINE_WASM) && rust_is_installed();
}

static void describe_languages(const struct policy *policy, struct buffer *out)
{
    buffer_format(out, "- Languages: python (the default), javascript, typescript%s%s.\n",
                  description_offers_shell(policy) ? ", shell (which has no tools)" : "",
                  description_offers_rust(policy) ? ", rust" : "");
    if (description_offers_rust(policy))
        buffer_append_text(out, "- Rust is a `fn main()` with std and no other crate, network or named sandbox. It has "
                                "`cloche::result(value)` and `cloche::call_tool(name, cloche::json!({...}))`.\n");
    buffer_append_text(out, "- Python has its standard library");
    if (!description_offers_shell(policy))
        buffer_append_text(out, " (without threads, subprocesses, sqlite3 or ctypes)");
    else if (may_run_natively(policy, ENGINE_PROCESS))
        buffer_append_text(out, ", and whatever the host's Python has installed");
    if (yyjson_arr_size(policy->granted.packages)) {
        buffer_append_text(out, ", and the packages ");
        append_list(out, policy->granted.packages, '\0');
    }
    bool may_install = description_offers_shell(policy) && (policy->granted.hosts.count || policy->asks_for_hosts);
    buffer_append_text(out, may_install ? ". In the shell, pip and npm can install only from the allowed hosts.\n"
                                        : ". Nothing else can be installed, from pip or npm.\n");
}

static void describe_limits(const struct limits *limits, struct buffer *out)
{
    buffer_format(out, "- Each call may take %s, with %s of CPU, %s of memory and %s of scratch files",
                  units_show_duration(limits->timeout).text, units_show_duration(limits->cpu).text,
                  units_show_size(limits->ram).text, units_show_size(limits->disk).text);
    if (limits->fuel)
        buffer_format(out, ", and %" PRIu64 " units of fuel", limits->fuel);
    buffer_append_text(out, ".\n");
}

static void describe_network(const struct policy *policy, struct buffer *out)
{
    const struct limits *limits = &policy->granted.limits;
    yyjson_val *hosts = key_of(policy, "allowed_hosts");
    if (!policy->granted.hosts.count && !policy->asks_for_hosts) {
        buffer_append_text(out, "- Network: none.\n");
        return;
    }
    buffer_format(out, "- Network: up to %" PRIu64 " HTTP requests for each sandbox, by %s, only to ",
                  limits->max_requests, description_offers_shell(policy) ? "any program" : "urllib.request or fetch");
    append_list(out, hosts, '\0');
    if (json_has_text(hosts, slice_of("*")))
        buffer_append_text(out, " (any public host)");
    else if (policy->asks_for_hosts)
        buffer_format(out, "%spublic hosts that a person approves", yyjson_arr_size(hosts) ? ", and " : "");
    buffer_append_text(out, ".\n");
    for (const struct secret *secret = policy->secrets; secret < policy->secrets + policy->secret_count; secret++) {
        if (secret->is_withheld || !secret->hosts.count)
            continue;
        buffer_format(out, "- The variable `%s` stands for a secret. Send it in the header %s, only to ",
                      secret->name.data, secret->header.data);
        append_list(out, yyjson_obj_get(yyjson_obj_get(key_of(policy, "secrets"), secret->name.data), "hosts"), '\0');
        buffer_append_text(out, ".\n");
    }
}

static void describe_files(const struct request *granted, struct buffer *out)
{
    buffer_append_text(out, granted->mounts.count ? "- The host's files: only " : "- The host's files: none");
    for (size_t i = 0; i < granted->mounts.count; i++) {
        const struct mount_wish *mount = &granted->mounts.items[i];
        buffer_append_text(out, i ? ", `" : "`");
        append_line(out, buffer_slice(&mount->guest));
        buffer_append_text(out, mount->is_writable   ? "` (writable)"
                                : mount->is_reviewed ? "` (writable; your edits are kept apart, for the user to review)"
                                                     : "` (read-only)");
    }
    buffer_append_text(out, ". The working folder, `/sandbox`, is scratch space.\n");
    if (!yyjson_arr_size(granted->env_variables))
        return;
    buffer_append_text(out, "- Environment variables: ");
    append_list(out, granted->env_variables, '=');
    buffer_append_text(out, ".\n");
}

static void describe_wallet(const struct wallet *wallet, struct buffer *out)
{
    if (!wallet->name.length)
        return;
    buffer_format(out, "- Payments are in %s.", wallet->currency.data);
    if (wallet->max_per_tx != NO_CAP)
        buffer_format(out, " One may be %s at most.", money_show(wallet->max_per_tx).text);
    if (wallet->daily_cap != NO_CAP)
        buffer_format(out, " Those of 24 hours may add up to %s.", money_show(wallet->daily_cap).text);
    if (wallet->ask_above != NO_CAP)
        buffer_format(out, " One above %s waits for a person.", money_show(wallet->ask_above).text);
    if (wallet->merchants) {
        buffer_append_text(out, yyjson_arr_size(wallet->merchants) ? " The merchants are " : " There is no merchant");
        append_list(out, wallet->merchants, '\0');
        buffer_append_byte(out, '.');
    }
    buffer_append_byte(out, '\n');
}

static void describe_effect(const struct tool *tool, struct buffer *out)
{
    buffer_append_text(out, tool->is_irreversible ? " (waits for a person"
                            : tool->has_effect    ? " (has an effect"
                                                  : " (only reads");
    if (tool->spend.cost)
        buffer_format(out, "; costs %s", money_show(tool->spend.cost).text);
    if (tool->spend.amount.length) {
        buffer_append_text(out, "; pays its argument ");
        append_line(out, buffer_slice(&tool->spend.amount));
    }
    if (tool->spend.merchant.length) {
        buffer_append_text(out, "; the merchant is its argument ");
        append_line(out, buffer_slice(&tool->spend.merchant));
    }
    buffer_append_byte(out, ')');
}

static void describe_schema(const char *label, yyjson_val *schema, struct buffer *out)
{
    SCOPED_BUFFER struct buffer json = {0};
    if (!yyjson_is_obj(schema))
        return;
    json_write_value(&json, schema);
    if (json.length <= MOST_OF_SCHEMA) {
        buffer_format(out, "  %s: %s\n", label, buffer_text(&json));
        return;
    }
    buffer_format(out, "  %s, in short:", label);
    size_t end = out->length + MOST_OF_SCHEMA;
    yyjson_obj_iter members = yyjson_obj_iter_with(yyjson_obj_get(schema, "properties"));
    for (yyjson_val *name = NULL; out->length < end && (name = yyjson_obj_iter_next(&members));) {
        buffer_append_byte(out, ' ');
        append_line(out, utf8_trim_end(slice_first(json_text(name), 100)));
    }
    buffer_append_byte(out, '\n');
}

/* `rule` gives the effect, and its own schema in place of `takes`. Either schema may be NULL. */
static void describe_tool(const struct tool *rule, struct slice name, struct slice summary, yyjson_val *takes,
                          yyjson_val *gives, struct buffer *out)
{
    struct error ignored;
    bool has_room = out->length < MOST_DETAIL;
    if (out->length >= MOST_LISTED)
        return;
    buffer_append_text(out, "- `");
    append_line(out, name);
    buffer_append_byte(out, '`');
    describe_effect(rule, out);
    if (has_room && summary.length) {
        buffer_append_text(out, ": ");
        append_line(out, utf8_trim_end(slice_first(summary, MOST_OF_SUMMARY)));
    }
    buffer_append_byte(out, '\n');
    if (rule->kind == TOOL_SQL)
        buffer_append_text(out,
                           "  Takes `query`, one SELECT for SQLite, and `params`, and gives a list of row objects. "
                           "`SELECT sql FROM sqlite_schema` shows the tables.\n");
    if (!has_room)
        return;
    SCOPED_JSON yyjson_doc *own = rule->schema.length ? json_parse(buffer_slice(&rule->schema), "", &ignored) : NULL;
    describe_schema("Takes", own ? yyjson_doc_get_root(own) : takes, out);
    describe_schema("Gives", gives, out);
}

/* Those that the policy itself names: its own if `server` is NULL. */
static void describe_stated(const struct policy *policy, const struct mcp_server *server, struct buffer *out)
{
    for (size_t i = 0; i < policy->tool_count; i++) {
        const struct tool *tool = &policy->tools[i];
        struct slice name = buffer_slice(&tool->name);
        if (tool->server != server)
            continue;
        yyjson_val *table = server ? yyjson_obj_get(server->stated, mcp_own_name(server, name).data)
                                   : yyjson_obj_get(key_of(policy, "tools"), name.data);
        describe_tool(tool, name, json_member(table, "description"), NULL, NULL, out);
    }
}

/* Why a server did not answer is left out, since that may name the host's paths. */
static void describe_server(const struct policy *policy, const struct mcp_server *server, struct wait wait,
                            struct buffer *out)
{
    struct error error = {0};
    SCOPED_BUFFER struct buffer json = {0};
    wait.deadline = smaller(wait.deadline, clock_now() + SERVER_PATIENCE);
    SCOPED_JSON yyjson_doc *listed = mcp_list_tools(policy, server, wait, &json, &error)
                                         ? json_parse(buffer_slice(&json), "the tools", &error)
                                         : NULL;
    if (!listed) {
        buffer_format(
            out, "- The server %s did not list its tools just now. The policy grants these, where * is any other:\n",
            server->common.name.data);
        describe_stated(policy, server, out);
    }
    yyjson_arr_iter tools = yyjson_arr_iter_with(yyjson_doc_get_root(listed));
    for (yyjson_val *tool = NULL; (tool = yyjson_arr_iter_next(&tools));) {
        struct slice name = json_member(tool, "name");
        const struct tool *rule = policy_find_mcp_tool(policy, name);
        if (rule)
            describe_tool(rule, name, json_member(tool, "description"), yyjson_obj_get(tool, "input_schema"),
                          yyjson_obj_get(tool, "output_schema"), out);
    }
}

static void describe_tools(const struct policy *policy, int cancel, struct buffer *out)
{
    if (!policy->tool_count && !policy->granted.hosts.count) {
        buffer_append_text(out, "- Tools: none.\n");
        return;
    }
    buffer_append_text(out, "\nThe code can call these tools, many in one script: `call_tool(\"name\", key=value)` in "
                            "Python, `await callTool(\"name\", {key: value})` in JavaScript. A refusal raises Denied, "
                            "and a failure ToolError.\n");
    if (policy->granted.hosts.count && !policy_find_tool(policy, slice_of("fetch_url")))
        buffer_append_text(out, "- `fetch_url` (only reads): takes `url`, and gives a page's title, links and text, in "
                                "8 KB at most.\n");
    describe_stated(policy, NULL, out);
    struct wait wait = {clock_now() + PATIENCE, cancel};
    for (size_t i = 0; i < policy->server_count; i++)
        describe_server(policy, &policy->servers[i], wait, out);
    if (policy->server_count)
        buffer_append_text(out,
                           "\nA server's tool gives an object if it has structured content, and otherwise its text.\n");
    if (out->length >= MOST_LISTED)
        buffer_append_text(out, "The list of tools was cut here, for its length.\n");
}

void description_write(const struct policy *policy, int cancel, struct buffer *out)
{
    buffer_format(out,
                  "Runs code in a sandbox, and returns the value of its last expression, what it printed, and any "
                  "error. Plots and saved files (from a named `sandbox`, those in `output/`) come back too. Output "
                  "over %s is cut, so filter in the "
                  "code. ",
                  units_show_size(MOST_SHOWN).text);
    buffer_append_text(out, policy->needs_plans
                                ? "Each call gets a fresh sandbox, and first waits for a person. "
                                : "Each call gets a fresh sandbox, unless it names a `sandbox`, whose variables and "
                                  "files last until it has been idle for 15 minutes. If the answer says `restarted`, "
                                  "its variables were lost and its files kept. ");
    if (policy->needs_plans || policy->has_gates)
        buffer_append_text(out,
                           "Before a call that waits for a person, tell them to run `cloche approve` in a terminal "
                           "of their own. You cannot approve. ");
    buffer_append_text(out, "The code has only this:\n\n");
    describe_languages(policy, out);
    describe_limits(&policy->granted.limits, out);
    describe_network(policy, out);
    describe_files(&policy->granted, out);
    describe_wallet(&policy->wallet, out);
    describe_tools(policy, cancel, out);
}
