/* The keys unlisted_hosts and upstream_proxy. */
#include "model/policy/policy.h"

bool proxy_parse(struct slice url, struct upstream_proxy *proxy)
{
    struct slice rest = slice_after(url, strlen("http://"));
    rest.length -= slice_ends(rest, "/");
    struct slice authority = slice_after_last(rest, '@');
    *proxy = (struct upstream_proxy){url, slice_first(rest, rest.length - smaller(rest.length, authority.length + 1))};
    struct host_rule rule;
    if (!slice_is_any_case(slice_first(url, strlen("http://")), "http://") || slice_has(authority, '/') ||
        !host_rule_parse(authority, &rule) || rule.method[0] || rule.host[0] == '*')
        return false;
    memcpy(proxy->host, rule.host, sizeof proxy->host);
    proxy->port = rule.port ? rule.port : 80;
    return true;
}

bool policy_read_network(struct policy *policy, yyjson_val *root, struct buffer *where, struct error *error)
{
    yyjson_val *unlisted = yyjson_obj_get(root, "unlisted_hosts");
    yyjson_val *proxy = yyjson_obj_get(root, "upstream_proxy");
    policy->asks_for_hosts = slice_is_any_case(json_text(unlisted), "ask");
    policy->has_gates |= policy->asks_for_hosts;
    if (unlisted && !policy->asks_for_hosts && !slice_is_any_case(json_text(unlisted), "deny"))
        return fail(error, ERROR_INVALID_REQUEST, "unlisted_hosts must be \"deny\" or \"ask\"") ||
               policy_blame(where, slice_of("unlisted_hosts"));
    if (proxy && !proxy_parse(json_text(proxy), &policy->proxy))
        return fail(error, ERROR_INVALID_REQUEST,
                    "upstream_proxy must be the URL of an HTTP proxy, such as \"http://proxy.example.com:3128\"") ||
               policy_blame(where, slice_of("upstream_proxy"));
    return true;
}
