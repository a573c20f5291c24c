/* Host patterns; and a guest's request, with its URL, and the responses and redirects that answer it. */
#include "fuzzing.h"
#include "network.h"

#define POLICY                                                                                                         \
    "{\"allowed_hosts\":[\"https://api.test/v1/\",\"*.open.test\"],"                                                   \
    "\"secrets\":{\"KEY\":{\"from_env\":\"KEY\",\"hosts\":[\"api.test\"]}}}"

static void check_covered(const struct host_rules *outer, const struct host_rules *inner, const struct target *target)
{
    static const char *const addresses[] = {"127.0.0.1", "[::1]", "10.0.0.1"};
    if (!host_rules_allow(inner, target))
        return;
    CHECK(host_rules_allow(outer, target));
    for (size_t i = 0; i <= COUNT_OF(addresses); i++) {
        struct in6_addr address;
        if (address_parse(i < COUNT_OF(addresses) ? addresses[i] : target->host, &address))
            CHECK(!host_rules_allow_address(inner, target, &address) ||
                  host_rules_allow_address(outer, target, &address));
    }
}

/* Three lines: two patterns and a target. If the first is said to cover the second, it allows all that that does. */
static bool take_patterns(struct slice input)
{
    static const uint16_t ports[] = {80, 443, 8080};
    struct host_rule rules[3];
    for (size_t i = 0; i < COUNT_OF(rules); i++)
        if (!host_rule_parse(slice_split(&input, '\n'), &rules[i]))
            return false;
    struct host_rules outer = {&rules[0], 1};
    struct host_rules inner = {&rules[1], 1};
    CHECK(host_rules_cover(&inner, &rules[1]));
    if (!host_rules_cover(&outer, &rules[1]))
        return false;
    /* The target has each of its parts from the inner pattern, or from the third. */
    for (unsigned mix = 0; mix < 16 * COUNT_OF(ports); mix++) {
        const struct host_rule *own = &rules[1 + (mix & 1)];
        SCOPED_BUFFER struct buffer path = {0};
        buffer_format(&path, "%s%s", mix & 2 ? rules[1].path : "", rules[2].path + (mix & 2 && rules[2].path[0]));
        struct target target = {own->method[0] ? own->method : "GET", mix & 4 ? SCHEME_HTTP : SCHEME_HTTPS, "",
                                own->port ? own->port : ports[mix / 16], path.length ? path.data : "/"};
        if (host_copy(slice_of(rules[1 + (mix >> 3 & 1)].host), target.host))
            check_covered(&outer, &inner, &target);
    }
    return true;
}

/* By the text of the URL alone, with none of the code that decides. */
static void check_request(const struct sent *sent)
{
    struct slice path = slice_of(sent->url);
    struct slice scheme = slice_split(&path, ':');
    path = slice_after(path, 2);
    struct slice port = slice_after_last(slice_split(&path, '/'), '@');
    struct slice host = slice_split(&port, ':');
    host.length -= slice_ends(host, ".");
    path = slice_first(path, strcspn(path.length ? path.data : "", "?#"));
    bool is_api = slice_is_any_case(host, "api.test") && slice_is(scheme, "https") && slice_starts(path, "v1/") &&
                  !has_text(path, "/../");
    CHECK(is_api || slice_is_any_case(slice_last(host, strlen(".open.test")), ".open.test"));
    CHECK(!port.length || slice_is(port, "443") || (!is_api && slice_is(port, "80")));
    for (const struct curl_slist *header = sent->headers; header; header = header->next) {
        CHECK(!strpbrk(header->data, "\r\n") && strncasecmp(header->data, "host:", 5) != 0);
        CHECK(!strstr(header->data, SECRET_VALUE) || (is_api && strncasecmp(header->data, "authorization:", 14) == 0));
    }
}

static bool take_call(struct slice input)
{
    static struct policy policy;
    if (!policy.document)
        must_read_policy(&policy, POLICY);
    struct slice call = slice_split(&input, '\n');
    SCOPED_BUFFER struct buffer reply = {0};
    /* A guest does not know the secret, however it might spell it. */
    if (has_text(call, "HUNTER"))
        return false;
    network_open(input, check_request);
    bool is_answered = network_call(&policy, call, &reply);
    CHECK(!has_text(buffer_slice(&reply), SECRET_VALUE));
    return is_answered;
}

const struct part parts[] = {{"patterns", take_patterns}, {"call", take_call}, {0}};
