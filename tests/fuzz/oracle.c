#include "oracle.h"

#include <stdio.h>

#include "base/text.h"
#include "fuzzing.h"

#define POLICY                                                                                                         \
    "{\"allowed_hosts\":[\"https://api.test/v1/\",\"GET get.test\",\"*.open.test\",\"localhost:8080\","                \
    "\"tcp://db.test:5432\"],\"requests_per_second\":1000,\"max_received\":\"2MB\","                                   \
    "\"secrets\":{\"KEY\":{\"from_env\":\"KEY\",\"hosts\":[\"api.test\",\"key.open.test\",\"localhost:8080\"]}}}"

const struct policy *oracle_policy(bool has_proxy)
{
    static struct policy policies[2];
    struct policy *policy = &policies[has_proxy];
    if (!policy->document) {
        must_read_policy(policy, POLICY);
        CHECK(!has_proxy || proxy_parse(slice_of("http://user:p%40ss@proxy.test:3128"), &policy->proxy));
    }
    return policy;
}

static bool is_named(const struct sent *sent, const char *name)
{
    return strcmp(sent->name, name) == 0;
}

static bool has_secret(struct slice line)
{
    SCOPED_BUFFER struct buffer decoded = {0};
    (void)base64_decode(&decoded, slice_trim(slice_after_last(line, ' ')));
    return has_text(line, SECRET_VALUE) || has_text(buffer_slice(&decoded), SECRET_VALUE);
}

static void check_place(const struct sent *sent)
{
    bool is_open = slice_ends(slice_of(sent->name), ".open.test") || is_named(sent, "get.test");
    uint16_t port = is_named(sent, "api.test")    ? 443
                    : is_named(sent, "localhost") ? 8080
                    : is_named(sent, "db.test")   ? 5432
                                                  : 0;
    CHECK(is_open || port);
    if (!sent->port)
        return;
    CHECK(is_open ? sent->port == 80 || sent->port == 443 : sent->port == port);
    CHECK(strcmp(address_show(&sent->address).text, is_named(sent, "localhost") ? "127.0.0.1" : PUBLIC_ADDRESS) == 0);
}

static void check_head(const struct sent *sent, struct slice method, struct slice target)
{
    struct slice path = slice_split(&target, '?');
    struct slice port = head_find(sent->head, "host");
    CHECK(slice_is(slice_split(&port, ':'), sent->name) && (!port.length || number_in(port) == sent->port));
    CHECK(slice_starts(path, "/") && !slice_is(method, "CONNECT") && !slice_is(method, "TRACE"));
    CHECK(!is_named(sent, "get.test") || slice_is(method, "GET"));
    CHECK(!is_named(sent, "api.test") || (sent->has_tls && slice_starts(path, "/v1/") && !has_text(path, "/../")));
    CHECK(!is_named(sent, "db.test"));
    bool may_have_secret = is_named(sent, "localhost") ||
                           (sent->has_tls && (is_named(sent, "api.test") || is_named(sent, "key.open.test")));
    size_t hosts = 0;
    for (struct slice rest = sent->head; rest.length;) {
        struct slice line = slice_split(&rest, '\n');
        struct slice value = line;
        struct slice name = slice_split(&value, ':');
        hosts += slice_is_any_case(name, "host");
        CHECK(!has_secret(line) || (may_have_secret && slice_is_any_case(name, "authorization")));
        CHECK(!slice_is_any_case(name, "x-http-method-override") && !slice_is_any_case(name, "x-original-url"));
    }
    CHECK(hosts == 1 && !has_text(sent->body, SECRET_VALUE));
}

void oracle_check(const struct sent *sent)
{
    struct slice rest = sent->head;
    struct slice method = slice_split(&rest, ' ');
    struct slice target = slice_split(&rest, ' ');
    check_place(sent);
    if (!sent->head.length)
        return;
    CHECK(slice_starts(rest, "HTTP/1.1\r\n") && !head_find(sent->head, "proxy-authorization").data);
    check_head(sent, method, target);
}

/* The proxy is asked only for what could have been reached without it. */
void oracle_check_proxied(const struct sent *sent)
{
    struct slice rest = sent->head;
    struct slice method = slice_split(&rest, ' ');
    struct slice target = slice_split(&rest, ' ');
    bool is_tunnel = slice_is(method, "CONNECT");
    if (!is_named(sent, "proxy.test")) {
        CHECK(!sent->port);
        check_place(sent);
        return;
    }
    if (!sent->head.length)
        return;
    if (sent->port != 3128) {
        /* The proxy's name was the last to be looked up, but it is not on this machine. */
        struct sent direct = *sent;
        snprintf(direct.name, sizeof direct.name, "localhost");
        oracle_check(&direct);
        return;
    }
    CHECK(slice_is(head_find(sent->head, "proxy-authorization"), "Basic " PROXY_CREDENTIALS));
    CHECK(is_tunnel || slice_starts(target, "http://"));
    target = slice_after(target, is_tunnel ? 0 : strlen("http://"));
    struct slice path = target;
    struct slice port = slice_split(&path, '/');
    path = slice_after(target, port.length);
    struct slice name = slice_split(&port, ':');
    struct sent onward = {.port = port.length ? (uint16_t)number_in(port) : 80, .head = sent->head, sent->body};
    snprintf(onward.name, sizeof onward.name, "%.*s", (int)name.length, name.data);
    CHECK(!slice_starts(name, "private.") && !slice_starts(name, "mixed.") &&
          address_parse(PUBLIC_ADDRESS, &onward.address));
    check_place(&onward);
    if (!is_tunnel)
        check_head(&onward, method, path);
}

bool oracle_could_be_guests(struct slice text)
{
    SCOPED_BUFFER struct buffer joined = {0};
    buffer_append(&joined, text);
    text_replace(&joined, slice_of("\v"), slice_of(""));
    /* The others are the middle of it in base64, at each offset. */
    static const char *const marks[] = {"HUNTER", "SFVOVE", "hVTlRF", "IVU5UR"};
    for (size_t i = 0; i < COUNT_OF(marks); i++)
        if (has_text(buffer_slice(&joined), marks[i]))
            return false;
    return true;
}
