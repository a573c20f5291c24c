/* What is decided before a request is sent. libcurl is a stand-in that can send nothing. */
#include "testing.h"

#include "broker/http.h"

static bool was_begun;

static void *begin(void)
{
    was_begun = true;
    return NULL;
}

static void end_easy(CURL *easy)
{
    (void)easy;
}

static CURLMcode end_multi(CURLM *multi)
{
    (void)multi;
    return CURLM_OK;
}

static const char *explain(CURLcode code)
{
    (void)code;
    return "there is no libcurl";
}

static bool would_send(const char *address, bool has_secret_without_tls)
{
    const struct curl curl = {.multi_init = begin,
                              .easy_init = begin,
                              .multi_cleanup = end_multi,
                              .easy_cleanup = end_easy,
                              .easy_strerror = explain};
    struct host_rule rule;
    assert_true(host_rule_parse(slice_of(address), &rule));
    struct host_call call = {&(struct broker){.session = &(struct broker_session){0}},
                             &(struct grants){&(struct host_rules){&rule, 1}}};
    struct exchange exchange = {&call, &curl, .target = {"GET", SCHEME_HTTP, .port = 80, .path = "/"},
                                .must_be_loopback = has_secret_without_tls};
    assert_true(host_copy(slice_of(address), exchange.target.host));
    was_begun = false;
    assert_false(transfer_perform(&exchange, NULL));
    assert_int_equal(call.error.type, was_begun ? ERROR_TASK : ERROR_DENIED);
    return was_begun;
}

TEST(a_secret_without_tls_goes_only_to_loopback)
{
    assert_true(would_send("192.0.2.1", false));
    assert_false(would_send("192.0.2.1", true));
    assert_true(would_send("127.0.0.1", true));
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(a_secret_without_tls_goes_only_to_loopback)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
