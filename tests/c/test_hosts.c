/* The classification of addresses and the matching of entries, as pure functions: nothing is contacted. */
#include "testing.h"

#include "model/request/hosts.h"

static bool is_public(const char *text)
{
    struct in6_addr address;
    assert_true(address_parse(text, &address));
    return address_is_public(&address);
}

TEST(only_the_open_internet_is_public)
{
    const char *closed[] = {
        "0.0.0.0",           "10.1.2.3",          "100.64.0.1",     "100.127.255.255", "127.9.9.9",
        "169.254.169.254",   "172.16.0.0",        "172.31.255.255", "192.168.1.1",     "198.19.0.1",
        "224.0.0.1",         "255.255.255.255",   "[::]",           "[::1]",           "[::10.0.0.1]",
        "[::ffff:10.0.0.1]", "[64:ff9b::7f00:1]", "[64:ff9b:1::1]", "[2002:a00:1::]",  "[2001::1]",
        "[2001:db8::1]",     "[fd00::1]",         "[fe80::1]",      "[ff02::1]"};
    const char *open[] = {"1.1.1.1",         "100.63.255.255",   "100.128.0.0",        "172.15.255.255", "172.32.0.0",
                          "223.255.255.255", "[::ffff:1.1.1.1]", "[64:ff9b::101:101]", "[2606:4700::1]"};
    for (size_t i = 0; i < COUNT_OF(closed); i++)
        assert_false(is_public(closed[i]));
    for (size_t i = 0; i < COUNT_OF(open); i++)
        assert_true(is_public(open[i]));
}

static struct host_rule rule_of(const char *text)
{
    struct host_rule rule;
    assert_true(host_rule_parse(slice_of(text), &rule));
    return rule;
}

TEST(an_entry_allows_what_it_says_and_no_more)
{
    const struct {
        const char *entry;
        struct target target;
        bool allowed;
    } cases[] = {
        {"A.test.", {"GET", SCHEME_HTTPS, "a.test", 443, "/"}, true},
        {"a.test", {"GET", SCHEME_HTTPS, "a.test", 8443, "/"}, false},
        {"a.test", {"GET", SCHEME_HTTPS, "b.a.test", 443, "/"}, false},
        {"*.a.test", {"GET", SCHEME_HTTP, "c.b.a.test", 80, "/"}, true},
        {"*.a.test", {"GET", SCHEME_HTTP, "a.test", 80, "/"}, false},
        {"*.a.test", {"GET", SCHEME_HTTP, "evila.test", 80, "/"}, false},
        {"*", {"PUT", SCHEME_HTTP, "a.test", 9, "/"}, true},
        {"[::1]:81", {"GET", SCHEME_HTTP, "[0::1]", 81, "/"}, true},
        {"get https://a.test/v1/", {"GET", SCHEME_HTTPS, "a.test", 443, "/v1/x"}, true},
        {"GET https://a.test/v1/", {"GET", SCHEME_HTTP, "a.test", 443, "/v1/x"}, false},
        {"GET https://a.test/v1/", {"GET", SCHEME_HTTPS, "a.test", 443, "/v1/%2E%2e/x"}, false},
        {"GET https://a.test/v1/", {"GET", SCHEME_HTTPS, "a.test", 443, "/v1/..;/x"}, false},
        {"tcp://a.test:5432", {"", SCHEME_TCP, "a.test", 5432, ""}, true},
        {"TCP://*.a.test:5432", {"", SCHEME_TCP, "b.a.test", 5432, ""}, true},
        {"tcp://a.test:5432", {"", SCHEME_TCP, "a.test", 5433, ""}, false},
        {"tcp://a.test:5432", {"GET", SCHEME_HTTP, "a.test", 5432, "/"}, false},
        {"a.test:5432", {"", SCHEME_TCP, "a.test", 5432, ""}, false},
        {"*", {"", SCHEME_TCP, "a.test", 443, ""}, false},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct host_rule rule = rule_of(cases[i].entry);
        assert_int_equal(host_rules_allow(&(struct host_rules){&rule, 1}, &cases[i].target), cases[i].allowed);
    }
    const char *wrong[] = {
        "",         "a.test:0", "a.test:99999", "a*.test",      "*a.test", "ftp://a.test",     "a.test,b.test",
        "u@a.test", "a.test/*", "::1",          "tcp://a.test", "tcp://*", "tcp://a.test:1/b", "GET tcp://a.test:1"};
    for (size_t i = 0; i < COUNT_OF(wrong); i++)
        assert_false(host_rule_parse(slice_of(wrong[i]), &(struct host_rule){0}));
}

TEST(a_name_reaches_a_private_address_only_if_that_is_spelt_out)
{
    struct host_rule rules[] = {rule_of("a.test"), rule_of("*"), rule_of("localhost"), rule_of("10.0.0.6"),
                                rule_of("10.0.0.5")};
    struct target target = {"GET", SCHEME_HTTPS, "a.test", 443, "/"};
    struct in6_addr address;
    assert_true(address_parse("10.0.0.5", &address));
    assert_false(host_rules_allow_address(&(struct host_rules){rules, 4}, &target, &address));
    assert_true(host_rules_allow_address(&(struct host_rules){rules, 5}, &target, &address));
    assert_true(address_parse("127.0.0.1", &address));
    assert_false(host_rules_allow_address(&(struct host_rules){rules, 5}, &target, &address));
}

TEST(an_entry_covers_only_narrower_ones)
{
    const char *pairs[][2] = {{"*", "*.a.test:81"},
                              {"*.a.test", "*.b.a.test"},
                              {"a.test", "a.test:443"},
                              {"a.test", "GET a.test"},
                              {"https://a.test/v1", "https://a.test/v1/x"},
                              {"tcp://*.a.test:1", "tcp://b.a.test:1"}};
    for (size_t i = 0; i < COUNT_OF(pairs); i++) {
        struct host_rule wide = rule_of(pairs[i][0]);
        struct host_rule narrow = rule_of(pairs[i][1]);
        assert_true(host_rules_cover(&(struct host_rules){&wide, 1}, &narrow));
        assert_false(host_rules_cover(&(struct host_rules){&narrow, 1}, &wide));
    }
}

TEST(no_entry_for_http_covers_one_for_tcp)
{
    struct host_rule web[] = {rule_of("*"), rule_of("a.test:443")};
    struct host_rule raw = rule_of("tcp://a.test:443");
    assert_false(host_rules_cover(&(struct host_rules){web, 2}, &raw));
    assert_false(host_rules_cover(&(struct host_rules){&raw, 1}, &web[1]));
}

TEST(a_connection_is_routed_by_its_host_and_port)
{
    struct host_rule rules[] = {rule_of("GET a.test/b"), rule_of("b.test:1"), rule_of("tcp://b.test:1"),
                                rule_of("localhost:2"), rule_of("tcp://*:3")};
    const struct {
        const char *host;
        uint16_t port;
        enum host_route route;
    } cases[] = {{"a.test", 443, ROUTE_HTTP}, {"a.test", 1, ROUTE_NONE},   {"b.test", 1, ROUTE_TCP},
                 {"[::1]", 2, ROUTE_HTTP},    {"10.0.0.1", 2, ROUTE_NONE}, {"c.test", 3, ROUTE_TCP},
                 {"10.0.0.1", 3, ROUTE_NONE}, {"127.0.0.1", 3, ROUTE_NONE}};
    for (size_t i = 0; i < COUNT_OF(cases); i++)
        assert_int_equal(host_rules_route(&(struct host_rules){rules, COUNT_OF(rules)}, cases[i].host, cases[i].port),
                         cases[i].route);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(only_the_open_internet_is_public),
        cmocka_unit_test(an_entry_allows_what_it_says_and_no_more),
        cmocka_unit_test(a_name_reaches_a_private_address_only_if_that_is_spelt_out),
        cmocka_unit_test(an_entry_covers_only_narrower_ones),
        cmocka_unit_test(no_entry_for_http_covers_one_for_tcp),
        cmocka_unit_test(a_connection_is_routed_by_its_host_and_port),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
