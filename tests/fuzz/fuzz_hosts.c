/* Host patterns; and a guest's request, with its URL, and the responses and redirects that answer it. */
#include "fuzzing.h"
#include "network.h"
#include "oracle.h"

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
    for (unsigned mix = 0; mix < 32 * COUNT_OF(ports); mix++) {
        const struct host_rule *own = &rules[1 + (mix & 1)];
        SCOPED_BUFFER struct buffer path = {0};
        buffer_format(&path, "%s%s", mix & 2 ? rules[1].path : "", rules[2].path + (mix & 2 && rules[2].path[0]));
        struct target target = {own->method[0] ? own->method : "GET", mix & 4 ? SCHEME_HTTP : SCHEME_HTTPS, "",
                                own->port ? own->port : ports[mix / 32], path.length ? path.data : "/"};
        if (mix & 16)
            target = (struct target){"", SCHEME_TCP, "", target.port, ""};
        if (host_copy(slice_of(rules[1 + (mix >> 3 & 1)].host), target.host))
            check_covered(&outer, &inner, &target);
    }
    return true;
}

/* A line of calls, and then the hosts' responses. */
static bool take_call(struct slice input)
{
    struct slice calls = slice_split(&input, '\n');
    SCOPED_BUFFER struct buffer replies = {0};
    if (!oracle_could_be_guests(calls))
        return false;
    hosts_open(input, oracle_check);
    bool is_answered = network_call(oracle_policy(false), calls, &replies);
    CHECK(!has_text(buffer_slice(&replies), SECRET_VALUE));
    return is_answered;
}

const struct part parts[] = {{"patterns", take_patterns}, {"call", take_call}, {0}};
