/* The key client_tools: which of its own functions a token's holder may offer to the code, as a request's `tools`. */
#include "model/policy/policy.h"

bool policy_read_client_tools(yyjson_val *value, struct error *error)
{
    bool is_sound = !value || yyjson_is_bool(value) || yyjson_is_arr(value);
    yyjson_arr_iter names = yyjson_arr_iter_with(value);
    for (yyjson_val *name = NULL; (name = yyjson_arr_iter_next(&names));)
        is_sound &= yyjson_is_str(name);
    return is_sound || fail(error, ERROR_INVALID_REQUEST, "client_tools must be true, false or an array of names");
}

static bool allows(const struct policy *policy, struct slice name)
{
    return yyjson_is_true(policy->client_tools) || json_has_text(policy->client_tools, name);
}

bool policy_covers_client_tools(const struct policy *parent, const struct policy *child)
{
    yyjson_arr_iter names = yyjson_arr_iter_with(child->client_tools);
    for (yyjson_val *name = NULL; (name = yyjson_arr_iter_next(&names));)
        if (!allows(parent, json_text(name)))
            return false;
    return !yyjson_is_true(child->client_tools) || yyjson_is_true(parent->client_tools);
}

static bool check_declared(const struct policy *policy, struct slice name, yyjson_val *settings, struct error *error)
{
    if (!allows(policy, name)) {
        fail(error, ERROR_DENIED, "the policy does not let a client bring the tool %.*s", SHOWN(name));
        return with_hint(error, "have it added to client_tools in the token's policy, or that set to true");
    }
    if (policy_find_tool(policy, name) || policy_find_server(policy, name) || slice_is(name, "fetch_url")) {
        fail(error, ERROR_INVALID_REQUEST, "the name %.*s is taken by one of the policy's own tools", SHOWN(name));
        return with_hint(error, "give yours another name");
    }
    if (!yyjson_obj_get(settings, "spend"))
        return true;
    fail(error, ERROR_INVALID_REQUEST, "the client's tool %.*s cannot spend from the supervisor's wallet", SHOWN(name));
    return with_hint(error, "leave out spend, or have the tool declared in the policy");
}

bool policy_add_client_tools(struct policy *tools, const struct policy *policy, yyjson_val *declared,
                             cloche_tool_handler *handler, void *context, struct error *error)
{
    yyjson_obj_iter members = yyjson_obj_iter_with(declared);
    for (yyjson_val *key = NULL; (key = yyjson_obj_iter_next(&members));) {
        SCOPED_BUFFER struct buffer where = {0};
        yyjson_val *settings = yyjson_obj_iter_get_val(key);
        if (!check_declared(policy, json_text(key), settings, error))
            return false;
        if (!policy_add_tool(tools, json_text(key), settings, handler, context, &where, error))
            return fail(error, error->type, "the tool %.*s: %s", SHOWN(json_text(key)), error->message);
    }
    return true;
}
