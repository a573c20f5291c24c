#include "server/mcp/call.h"

#include "base/text.h"
#include "server/mcp/description.h"

const struct mcp_tool mcp_tools[] = {
    {"execute_code", "Run code in a sandbox"},
    {"execute_python", "Run Python in a fresh sandbox", LANGUAGE_PYTHON},
    {"execute_javascript", "Run JavaScript in a fresh sandbox", LANGUAGE_JAVASCRIPT},
    {0},
};

const struct mcp_tool *mcp_tool_find(struct slice name)
{
    const struct mcp_tool *tool = mcp_tools;
    while (tool->name && !slice_is(name, tool->name))
        tool++;
    return tool->name ? tool : NULL;
}

static void write_options(const struct policy *policy, struct buffer *out)
{
    buffer_format(out,
                  ",\"language\":{\"type\":\"string\",\"enum\":[\"python\",\"javascript\",\"typescript\"%s%s],"
                  "\"description\":\"By default python, or what the named sandbox was opened for.\"}",
                  description_offers_shell(policy) ? ",\"shell\"" : "",
                  description_offers_rust(policy) ? ",\"rust\"" : "");
    if (!policy->needs_plans)
        buffer_format(
            out,
            ",\"sandbox\":{\"type\":\"string\",\"maxLength\":%d,\"description\":\"A name of your choice, of "
            "letters, digits, _, - and dots. Calls with the same name share variables and files. Leave it out "
            "for a fresh sandbox.\"}",
            MAX_SANDBOX_NAME);
    buffer_append_text(out, ",\"packages\":{\"type\":\"array\",\"items\":{\"type\":\"string\"},\"description\":"
                            "\"Python packages, from those listed. Leave it out to have them all.\"}"
                            ",\"timeout\":{\"type\":\"number\",\"description\":\"In seconds, to stop sooner than the "
                            "limit.\"}");
}

/* A tool's effect is the policy's word, which is not repeated to a client as a promise. */
static void write_annotations(const struct policy *policy, struct buffer *out)
{
    const struct request *granted = &policy->granted;
    bool is_open = granted->hosts.count || policy->asks_for_hosts || policy->tool_count;
    bool may_destroy = is_open;
    for (size_t i = 0; i < granted->mounts.count; i++)
        may_destroy |= granted->mounts.items[i].is_writable;
    buffer_format(out, ",\"annotations\":{\"readOnlyHint\":false,\"destructiveHint\":%s,\"openWorldHint\":%s}",
                  may_destroy ? "true" : "false", is_open ? "true" : "false");
}

void mcp_tool_write(const struct mcp_tool *tool, const struct policy *policy, struct slice description,
                    struct buffer *out)
{
    buffer_format(out, "{\"name\":\"%s\",\"title\":\"%s\"", tool->name, tool->title);
    if (tool->language)
        buffer_format(out,
                      ",\"description\":\"%s, and get its output and the value of its last expression. It is "
                      "execute_code with language %s, whose description says what the code may use.\"",
                      tool->title, language_name(tool->language));
    else
        json_put_text(out, "description", description);
    buffer_append_text(out, ",\"inputSchema\":{\"type\":\"object\",\"properties\":{"
                            "\"code\":{\"type\":\"string\",\"description\":\"The source to run.\"}");
    if (!tool->language)
        write_options(policy, out);
    buffer_append_text(out, "},\"required\":[\"code\"],\"additionalProperties\":false}");
    write_annotations(policy, out);
    buffer_append_byte(out, '}');
}

static bool check_names(const struct mcp_tool *tool, yyjson_val *arguments, struct error *error)
{
    const char *known = tool->language ? "code" : "code language sandbox packages timeout";
    yyjson_obj_iter members = yyjson_obj_iter_with(arguments);
    for (yyjson_val *key = NULL; (key = yyjson_obj_iter_next(&members));) {
        if (slice_equals(json_text(key), text_nearest(json_text(key), known)))
            continue;
        fail(error, ERROR_INVALID_REQUEST, "%s has no argument \"%.*s\"", tool->name, SHOWN(json_text(key)));
        return with_hint(error, "%s",
                         tool->language ? "it takes only code; execute_code takes more"
                                        : "it takes code, language, sandbox, packages and timeout; the policy sets "
                                          "all else");
    }
    return true;
}

/* A model that fills in every argument gives those that it has no use for as null, "" or []. */
static yyjson_val *optional(yyjson_val *arguments, const char *name)
{
    yyjson_val *value = yyjson_obj_get(arguments, name);
    bool is_empty = (yyjson_is_str(value) || yyjson_is_arr(value)) && yyjson_get_len(value) == 0;
    return is_empty || yyjson_is_null(value) ? NULL : value;
}

static bool read_sandbox(struct mcp_call *call, yyjson_val *name, const struct policy *policy, struct error *error)
{
    call->sandbox = json_text(name);
    if (name && (!text_is_made_of(call->sandbox, "_-.") || call->sandbox.length > MAX_SANDBOX_NAME))
        return fail(error, ERROR_INVALID_REQUEST, "sandbox must be a name of up to %d letters, digits, _, - and dots",
                    MAX_SANDBOX_NAME);
    if (!name || !policy->needs_plans)
        return true;
    fail(error, ERROR_DENIED, "a person approves each run under this policy, so no sandbox is kept between calls");
    return with_hint(error, "leave out sandbox");
}

static bool is_flat(yyjson_val *value)
{
    yyjson_arr_iter items = yyjson_arr_iter_with(value);
    for (yyjson_val *item = NULL; (item = yyjson_arr_iter_next(&items));)
        if (yyjson_is_ctn(item))
            return false;
    return !yyjson_is_obj(value);
}

bool mcp_call_read(struct mcp_call *call, const struct mcp_tool *tool, yyjson_val *arguments,
                   const struct policy *policy, struct error *error)
{
    *call =
        (struct mcp_call){tool, .code = yyjson_obj_get(arguments, "code"), .language = optional(arguments, "language"),
                          .packages = optional(arguments, "packages"), .timeout = optional(arguments, "timeout")};
    if (!check_names(tool, arguments, error))
        return false;
    if (!yyjson_is_str(call->code))
        return fail(error, ERROR_INVALID_REQUEST, "%s needs code, as a string", tool->name);
    if (!is_flat(call->language) || !is_flat(call->packages) || !is_flat(call->timeout))
        return fail(error, ERROR_INVALID_REQUEST,
                    "language is a string, packages a list of strings, and timeout a number");
    return read_sandbox(call, optional(arguments, "sandbox"), policy, error);
}

static bool is_same(yyjson_val *one, yyjson_val *other)
{
    return one == other || yyjson_equals(one, other);
}

bool mcp_call_equals(const struct mcp_call *one, const struct mcp_call *other)
{
    return one->tool == other->tool && slice_equals(one->sandbox, other->sandbox) && is_same(one->code, other->code) &&
           is_same(one->language, other->language) && is_same(one->packages, other->packages) &&
           is_same(one->timeout, other->timeout);
}

void mcp_call_draft_settings(const struct mcp_call *call, struct draft *draft)
{
    if (call->tool->language)
        draft_text(draft, "language", slice_of(language_name(call->tool->language)));
    draft_value(draft, "language", call->language);
    draft_value(draft, "packages", call->packages);
}

void mcp_call_draft_request(const struct mcp_call *call, struct draft *draft)
{
    mcp_call_draft_settings(call, draft);
    draft_value(draft, "code", call->code);
    if (!yyjson_is_raw(call->timeout)) {
        draft_value(draft, "timeout", call->timeout);
        return;
    }
    SCOPED_BUFFER struct buffer seconds = {0};
    buffer_append(&seconds, json_word(call->timeout));
    buffer_append_byte(&seconds, 's');
    draft_text(draft, "timeout", buffer_slice(&seconds));
    draft->has_failed |= seconds.failed;
}
