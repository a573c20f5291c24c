/* The egress helper's rules. Its guests and hosts are the stand-ins of tests/fuzz, so nothing is contacted. */
#include <sys/socket.h>

#include "testing.h"

#include "../fuzz/fuzzing.h"
#include "../fuzz/guest.h"
#include "base/text.h"
#include "egress/archive.h"
#include "egress/fetch.h"
#include "egress/headers.h"
#include "egress/records.h"

#define PLACEHOLDER "cloche-secret-KEY-placeholder"
#define GET(lines) "GET / HTTP/1.1\r\n" lines "\r\n"
#define WITH_KEY GET("Authorization: " PLACEHOLDER "\r\n")
#define OK "HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nok"
#define CHUNKED "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n"
#define UPGRADE "Connection: Upgrade\r\nUpgrade: websocket\r\n"
#define PROXY "http://proxy.test:3128"

#define assert_has(buffer, text) assert_true(has_text(buffer_slice(&(buffer)), text))
#define assert_lacks(buffer, text) assert_false(has_text(buffer_slice(&(buffer)), text))

static struct policy policy;
static struct session *session;
static struct buffer seen;  /* by the hosts, since the last connection began */
static struct buffer heard; /* by the guest */

static void watch(const struct sent *sent)
{
    if (!sent->port)
        buffer_format(&seen, "lookup %s\n", sent->name);
    else if (!sent->head.length)
        buffer_format(&seen, "connect %s:%u\n", address_show(&sent->address).text, sent->port);
    buffer_append(&seen, sent->body.length ? sent->body : sent->head);
}

static int tear_down(void **state)
{
    (void)state;
    if (session)
        session_release(session);
    session = NULL;
    hosts_close();
    policy_free(&policy);
    policy = (struct policy){0};
    buffer_free(&seen);
    buffer_free(&heard);
    return 0;
}

/* `settings` are members of the policy. Its secret is for key.test and 127.0.0.1. */
static void open_session(const char *settings, const char *proxy)
{
    SCOPED_BUFFER struct buffer json = {0};
    tear_down(NULL);
    buffer_format(&json, "{%s,\"secrets\":{\"KEY\":{\"from_env\":\"KEY\",\"hosts\":[\"key.test\",\"127.0.0.1\"]}}}",
                  settings);
    must_read_policy(&policy, buffer_text(&json));
    assert_true(!proxy || proxy_parse(slice_of(proxy), &policy.proxy));
    session = guest_open_session(&policy);
}

#define ALLOW(...) open_session("\"allowed_hosts\":[" #__VA_ARGS__ "]", NULL)

static void grant(uint64_t owner, uint64_t secrets, const char *entry)
{
    SCOPED_BUFFER struct buffer fields = {0};
    struct host_rule rule;
    const uint64_t numbers[] = {owner, 0, secrets, 100, 100, MEGABYTE, MEGABYTE};
    for (size_t i = 0; i < COUNT_OF(numbers); i++)
        frame_put_number(&fields, numbers[i]);
    assert_true(host_rule_parse(slice_of(entry), &rule));
    host_rules_put(&fields, &(struct host_rules){&rule, 1});
    assert_true(session_add_grant(session, &(struct frame){.rest = buffer_slice(&fields)}));
}

static void run(struct program program, struct slice responses)
{
    buffer_clear(&seen);
    buffer_free(&heard);
    hosts_open(responses, watch);
    guest_run(session, &program);
    heard = program.heard;
}

/* Port 443 has TLS. */
static void talk(const char *host, uint16_t port, const char *says, const char *responses)
{
    run((struct program){slice_of(host), port, .has_tls = port == 443, .says = slice_of(says)}, slice_of(responses));
}

/* A request of the supervisor's. */
static void fetch(struct fetch_request request, const char *responses)
{
    SCOPED_BUFFER struct buffer frame = {0};
    int ends[2];
    request.method = slice_of("GET");
    fetch_request_write(&frame, &request);
    assert_int_equal(socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends), 0);
    assert_int_equal(write(ends[0], frame.data, frame.length), frame.length);
    buffer_clear(&seen);
    buffer_clear(&heard);
    hosts_open(slice_of(responses), watch);
    hosts_run(fetch_serve, connection_open(session, ends[1]), NULL, NULL);
    socket_drain(ends[0], &heard);
    close(ends[0]);
}

static void assert_recorded(const char *text)
{
    SCOPED_BUFFER struct buffer records = {0};
    records_collect(session, EGRESS_INTERPRETER, false, &records);
    assert_has(records, text);
}

static void assert_refused(const char *why)
{
    assert_has(heard, "HTTP/1.1 403 ");
    assert_has(heard, why);
    assert_lacks(seen, "connect");
    assert_recorded(why);
}

TEST(an_unlisted_host_is_not_even_looked_up)
{
    ALLOW("a.test");
    talk("a.test", 80, GET(""), OK);
    assert_string_equal(buffer_text(&heard), OK);
    talk("b.test", 80, GET(""), OK);
    assert_refused("not among the allowed hosts");
    assert_int_equal(seen.length, 0);
}

TEST(each_request_on_a_connection_is_checked)
{
    ALLOW("GET a.test/open/");
    talk("a.test", 80, "GET /open/a HTTP/1.1\r\n\r\nGET /closed HTTP/1.1\r\n\r\n", OK "\v\f" OK);
    assert_has(seen, "GET /open/a ");
    assert_lacks(seen, "/closed");
    assert_has(heard, "okHTTP/1.1 403 ");
}

TEST(the_host_header_chooses_nothing)
{
    ALLOW("a.test", "localhost");
    talk("a.test", 80, GET("Host: localhost\r\n"), OK);
    assert_has(seen, "Host: a.test\r\n");
    assert_lacks(seen, "localhost");
    talk("127.0.0.1", 80, GET("Host: localhost\r\n"), OK);
    assert_has(seen, "Host: localhost\r\n");
}

TEST(tls_for_another_name_is_refused)
{
    ALLOW("a.test");
    run((struct program){slice_of("a.test"), 443, 0, true, slice_of("b.test"), .says = slice_of(GET(""))},
        slice_of(OK));
    assert_int_equal(seen.length + heard.length, 0);
    assert_recorded("its TLS names another host, b.test");
}

TEST(no_request_makes_a_proxy_of_a_host)
{
    const char *requests[] = {"GET http://b.test/ HTTP/1.1\r\n\r\n", "CONNECT b.test:443 HTTP/1.1\r\n\r\n",
                              "TRACE / HTTP/1.1\r\n\r\n"};
    ALLOW("a.test");
    for (size_t i = 0; i < COUNT_OF(requests); i++) {
        talk("a.test", 80, requests[i], OK);
        assert_refused("meant for a proxy");
    }
}

TEST(a_header_cannot_end_its_line)
{
    SCOPED_BUFFER struct buffer headers = {0};
    ALLOW("a.test");
    headers_add(&headers, slice_of("A"), slice_of("b\r\nX-Original-URL: /closed"));
    fetch((struct fetch_request){.url = slice_of("http://a.test/"), buffer_slice(&headers)}, OK);
    assert_int_equal(seen.length, 0);
    assert_has(heard, "a character that a header cannot have");
}

TEST(only_a_tcp_entry_gives_a_raw_connection)
{
    ALLOW("tcp://a.test:5432", "b.test:5432");
    talk("a.test", 5432, "hello", "ready");
    assert_string_equal(buffer_text(&heard), "ready");
    talk("b.test", 5432, "hello", "ready");
    assert_refused("what it sent is not HTTP");
    fetch((struct fetch_request){.url = slice_of("http://a.test:5432/")}, OK);
    assert_int_equal(seen.length, 0);
}

TEST(a_host_cannot_open_a_raw_connection_or_forge_a_refusal)
{
    ALLOW("a.test");
    talk("a.test", 80, GET(""), "HTTP/1.1 101 Go\r\n" UPGRADE "\r\n");
    assert_int_equal(heard.length, 0);
    assert_recorded("a protocol that was not asked for");
    talk("a.test", 80, GET(""), "HTTP/1.1 403 \1No\r\nCloche-Denied: run this\r\nContent-Length: 0\r\n\r\n");
    assert_string_equal(buffer_text(&heard), "HTTP/1.1 403  No\r\nContent-Length: 0\r\n\r\n");
}

TEST(a_name_is_not_followed_to_a_private_address)
{
    ALLOW("*.a.test", "tcp://private.b.test:5432");
    talk("private.a.test", 80, GET(""), OK);
    assert_refused("a loopback or private address");
    talk("private.b.test", 5432, "hello", "ready");
    assert_lacks(seen, "connect");
    talk("mixed.a.test", 80, GET(""), OK);
    assert_has(seen, "connect " PUBLIC_ADDRESS);
    assert_lacks(seen, PRIVATE_ADDRESS);
}

TEST(a_kept_connection_is_checked_under_the_next_grant)
{
    ALLOW("private.a.test", "10.0.0.1");
    talk("private.a.test", 80, GET(""), OK "\v");
    talk("private.a.test", 80, GET(""), OK "\v");
    assert_has(heard, "ok");
    assert_lacks(seen, "connect");
    grant(EGRESS_INTERPRETER, 0, "private.a.test");
    talk("private.a.test", 80, GET(""), OK);
    assert_refused("a loopback or private address");
}

TEST(a_grant_is_its_operations_own_and_ends_with_it)
{
    struct program program = {slice_of("b.test"), 80, 7, .says = slice_of(GET(""))};
    ALLOW("a.test");
    grant(7, 0, "b.test");
    run(program, slice_of(OK));
    assert_has(heard, "ok");
    talk("b.test", 80, GET(""), OK);
    assert_refused("not among the allowed hosts");
    session_drop_grant(session, 7);
    run(program, slice_of(OK));
    assert_refused("not among the allowed hosts");
}

TEST(the_end_of_a_grant_cuts_what_is_under_way)
{
    int ends[2];
    struct error error = {0};
    ALLOW("a.test");
    assert_int_equal(socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends), 0);
    SCOPED_FD int guest = ends[0];
    struct connection *connection = connection_open(session, ends[1]);
    attempt_begin(connection, "GET", SCHEME_HTTP, "a.test", 80, slice_of("/"));
    assert_true(attempt_count(connection, &error));
    session_drop_grant(session, EGRESS_INTERPRETER);
    ssize_t count = recv(guest, &(char){0}, 1, MSG_DONTWAIT);
    bool is_counted = attempt_count(connection, &error);
    connection_close(connection);
    assert_int_equal(count, 0);
    assert_false(is_counted);
}

TEST(a_proxy_is_asked_for_no_name_with_a_private_address)
{
    open_session("\"allowed_hosts\":[\"*.a.test\"]", PROXY);
    talk("b.a.test", 80, GET(""), OK);
    assert_has(seen, ":3128\nGET http://b.a.test/ ");
    talk("mixed.a.test", 80, GET(""), OK);
    assert_refused("a loopback or private address");
}

TEST(a_proxy_cannot_answer_for_a_host_that_has_tls)
{
    open_session("\"allowed_hosts\":[\"a.test\"]", PROXY);
    talk("a.test", 443, GET(""), "HTTP/1.1 200 OK\r\n\r\n" OK "\v");
    assert_has(seen, "CONNECT a.test:443 ");
    assert_recorded("the upstream proxy said too much");
}

TEST(the_budgets_hold_for_streams_too)
{
    open_session("\"allowed_hosts\":[\"a.test\"],\"max_requests\":1", NULL);
    talk("a.test", 80, GET(""), OK);
    talk("a.test", 80, GET(""), OK);
    assert_refused("its limit of 1 requests");
    open_session("\"allowed_hosts\":[\"a.test\"],\"max_sent\":50", NULL);
    talk("a.test", 80, "PUT / HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n10\r\n0123456789abcdef\r\n0\r\n\r\n", OK);
    assert_lacks(seen, "abcdef");
    assert_recorded("would pass its limit");
    open_session("\"allowed_hosts\":[\"tcp://a.test:1\"],\"max_received\":10", NULL);
    talk("a.test", 1, "", "01234\v56789abcdef");
    assert_string_equal(buffer_text(&heard), "01234");
    open_session("\"allowed_hosts\":[\"tcp://a.test:1\"],\"max_sent\":10", NULL);
    talk("a.test", 1, "0123456789", "ready\v");
    assert_recorded("would pass its limit");
}

TEST(a_secret_without_tls_goes_only_to_loopback)
{
    ALLOW("key.test", "127.0.0.1");
    talk("key.test", 443, WITH_KEY, OK);
    assert_has(seen, "Authorization: " SECRET_VALUE);
    talk("127.0.0.1", 80, WITH_KEY, OK);
    assert_has(seen, "Authorization: " SECRET_VALUE);
    /* Nor on a connection that is open already. */
    talk("key.test", 80, GET("") WITH_KEY, OK "\v\f" OK);
    assert_lacks(seen, SECRET_VALUE);
    assert_has(heard, "okHTTP/1.1 403 the request to key.test was refused: a secret is sent only over HTTPS");
    fetch((struct fetch_request){.url = slice_of("http://key.test/"), .has_secret = true}, OK);
    assert_lacks(seen, "connect");
    assert_has(heard, "only over HTTPS");
}

TEST(a_secret_goes_only_in_its_header_and_with_its_grant)
{
    ALLOW("key.test");
    talk("key.test", 443, GET("Referer: " PLACEHOLDER "\r\n"), OK);
    assert_has(seen, "Referer: " PLACEHOLDER);
    grant(EGRESS_INTERPRETER, 0, "key.test");
    talk("key.test", 443, WITH_KEY, OK);
    assert_refused("the secret KEY may not be sent");
}

static void write_basic(struct buffer *out, const char *before, const char *credentials, const char *after)
{
    buffer_format(out, "%sAuthorization: Basic ", before);
    base64_encode(out, slice_of(credentials));
    buffer_append_text(out, after);
}

TEST(a_secret_inside_basic_has_the_same_rules)
{
    SCOPED_BUFFER struct buffer request = {0};
    SCOPED_BUFFER struct buffer wanted = {0};
    ALLOW("key.test", "a.test");
    write_basic(&request, "GET / HTTP/1.1\r\n", "git:" PLACEHOLDER, "\r\n\r\n");
    write_basic(&wanted, "", "git:" SECRET_VALUE, "\r\n");
    talk("key.test", 443, request.data, OK);
    assert_has(seen, wanted.data);
    talk("key.test", 80, request.data, OK);
    assert_refused("only over HTTPS");
    talk("a.test", 443, request.data, OK);
    assert_refused("the secret KEY may not be sent");
}

TEST(an_echo_is_scrubbed_wherever_the_host_cuts_it_and_pauses)
{
    ALLOW("a.test");
    for (int cut = 1; cut < (int)strlen(SECRET_VALUE); cut++) {
        SCOPED_BUFFER struct buffer response = {0};
        SCOPED_BUFFER struct buffer body = {0};
        buffer_format(&response, CHUNKED "\v\v%x\r\n%.*s\r\n\v\v\v%zx\r\n%s\r\n\v\v0\r\n\r\n", cut, cut, SECRET_VALUE,
                      strlen(&SECRET_VALUE[cut]), &SECRET_VALUE[cut]);
        talk("a.test", 80, GET(""), response.data);
        struct slice rest = buffer_slice(&heard);
        struct slice head;
        assert_true(head_take(&rest, &head) && head_find(head, "transfer-encoding").data);
        assert_true(body_take(&rest, head, &body));
        assert_string_equal(buffer_text(&body), PLACEHOLDER);
    }
}

TEST(an_echo_is_scrubbed_from_the_status_line)
{
    ALLOW("a.test");
    talk("a.test", 80, GET(""), "HTTP/1.1 204 " SECRET_VALUE "\r\n\r\n");
    assert_has(heard, "HTTP/1.1 204 " PLACEHOLDER "\r\n");
}

TEST(a_body_that_cannot_be_read_is_not_passed_on)
{
    ALLOW("a.test");
    talk("a.test", 80, GET("Accept-Encoding: br\r\n"), "HTTP/1.1 200 OK\r\nContent-Encoding: br\r\n\r\nbytes");
    assert_lacks(seen, "br");
    assert_int_equal(heard.length, 0);
    assert_recorded("the encoding br, which was not asked for");
    talk("a.test", 80, GET(""), "HTTP/1.1 200 OK\r\nTransfer-Encoding: gzip\r\n\r\nbytes");
    assert_int_equal(heard.length, 0);
}

TEST(an_echo_is_found_in_what_is_compressed)
{
    const char *const heads[] = {"HTTP/1.1 200 OK\r\nContent-Encoding: gzip\r\n\r\n", "HTTP/1.1 200 OK\r\n\r\n"};
    const char *const outcomes[] = {PLACEHOLDER PLACEHOLDER, "it is an archive with a secret in it"};
    /* With this start, the packed bytes have no vertical tab or form feed for the stand-in to cut at. */
    const char *text = "éé " SECRET_VALUE SECRET_VALUE;
    char packed[100];
    z_stream stream = {(const Bytef *)text, (uInt)strlen(text), 0, (Bytef *)packed, sizeof packed};
    assert_int_equal(deflateInit2(&stream, Z_BEST_SPEED, Z_DEFLATED, MAX_WBITS + 16, 8, Z_FIXED), Z_OK);
    assert_int_equal(deflate(&stream, Z_FINISH), Z_STREAM_END);
    deflateEnd(&stream);
    ALLOW("key.test");
    for (size_t i = 0; i < COUNT_OF(heads); i++) {
        SCOPED_BUFFER struct buffer response = {0};
        buffer_append_text(&response, heads[i]);
        buffer_append(&response, (struct slice){packed, stream.total_out});
        run((struct program){slice_of("key.test"), 80, .says = slice_of(GET(""))}, buffer_slice(&response));
        assert_has(heard, outcomes[i]);
    }
}

TEST(an_echo_is_scrubbed_from_a_websocket)
{
    ALLOW("a.test");
    talk("a.test", 80, GET(UPGRADE "Sec-WebSocket-Extensions: permessage-deflate\r\n"),
         "HTTP/1.1 101 Go\r\n" UPGRADE "\r\n\x01\x08hunter2-\v\x89\x0F" SECRET_VALUE "\v\x80\x07HUNTER2\v\xC1\x02zz");
    assert_lacks(seen, "deflate");
    assert_has(heard, "\r\n\r\n\x89\x0Fxxxxxxxxxxxxxxx\x81\x1D" PLACEHOLDER);
    assert_lacks(heard, "zz");
}

TEST(a_program_that_follows_a_redirect_takes_no_credentials_along)
{
    ALLOW("a.test", "b.test");
    talk("a.test", 80, GET("Authorization: mine\r\n"), "HTTP/1.1 302 Go\r\nLocation: //b.test/\r\n\r\n");
    talk("b.test", 80, GET("Authorization: mine\r\n"), OK);
    assert_has(heard, "ok");
    assert_lacks(seen, "mine");
    talk("b.test", 80, GET("Authorization: mine\r\n"), OK);
    assert_has(seen, "mine");
}

#define ALONE(name) cmocka_unit_test_teardown(name, tear_down)

int main(void)
{
    const struct CMUnitTest tests[] = {
        ALONE(an_unlisted_host_is_not_even_looked_up),
        ALONE(each_request_on_a_connection_is_checked),
        ALONE(the_host_header_chooses_nothing),
        ALONE(tls_for_another_name_is_refused),
        ALONE(no_request_makes_a_proxy_of_a_host),
        ALONE(a_header_cannot_end_its_line),
        ALONE(only_a_tcp_entry_gives_a_raw_connection),
        ALONE(a_host_cannot_open_a_raw_connection_or_forge_a_refusal),
        ALONE(a_name_is_not_followed_to_a_private_address),
        ALONE(a_kept_connection_is_checked_under_the_next_grant),
        ALONE(a_grant_is_its_operations_own_and_ends_with_it),
        ALONE(the_end_of_a_grant_cuts_what_is_under_way),
        ALONE(a_proxy_is_asked_for_no_name_with_a_private_address),
        ALONE(a_proxy_cannot_answer_for_a_host_that_has_tls),
        ALONE(the_budgets_hold_for_streams_too),
        ALONE(a_secret_without_tls_goes_only_to_loopback),
        ALONE(a_secret_goes_only_in_its_header_and_with_its_grant),
        ALONE(a_secret_inside_basic_has_the_same_rules),
        ALONE(an_echo_is_scrubbed_wherever_the_host_cuts_it_and_pauses),
        ALONE(an_echo_is_scrubbed_from_the_status_line),
        ALONE(a_body_that_cannot_be_read_is_not_passed_on),
        ALONE(an_echo_is_found_in_what_is_compressed),
        ALONE(an_echo_is_scrubbed_from_a_websocket),
        ALONE(a_program_that_follows_a_redirect_takes_no_credentials_along),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
