#include "testing.h"

#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <sys/wait.h>

#include "base/buffer.h"
#include "cloche.h"

#define THREADS 8

static bool answers(cloche_runtime *runtime, const cloche_control *control, const char *request, const char *wanted)
{
    cloche_envelope *envelope = cloche_run(runtime, request, strlen(request), control);
    size_t length = 0;
    const char *json = cloche_envelope_json(envelope, &length);
    bool found = strstr(json, wanted) && length == strlen(json) &&
                 cloche_envelope_success(envelope) == !cloche_envelope_error_type(envelope);
    if (!found)
        fprintf(stderr, "wanted %s in %s\n", wanted, json);
    cloche_envelope_free(envelope);
    return found;
}

struct caller {
    cloche_runtime *runtime;
    int number;
    int runs;
    int right;
};

static void *call_many_times(void *context)
{
    struct caller *caller = context;
    for (int i = 0; i < caller->runs; i++) {
        SCOPED_BUFFER struct buffer request = {0};
        SCOPED_BUFFER struct buffer wanted = {0};
        const char *language = (const char *[]){"python", "js", "ts"}[i % 3];
        buffer_format(&request, "{\"code\":\"%d * 1000 + %d\",\"language\":\"%s\"}", caller->number, i, language);
        buffer_format(&wanted, "\"success\":true,\"result\":%d,", caller->number * 1000 + i);
        caller->right += answers(caller->runtime, NULL, request.data, wanted.data);
    }
    return NULL;
}

TEST(threads_get_their_own_answers_and_no_process_is_left)
{
    cloche_runtime *runtime = cloche_runtime_new();
    pthread_t threads[THREADS];
    struct caller callers[THREADS];
    for (int i = 0; i < THREADS; i++) {
        callers[i] = (struct caller){runtime, i, 200};
        assert_int_equal(pthread_create(&threads[i], NULL, call_many_times, &callers[i]), 0);
    }
    for (int i = 0; i < THREADS; i++) {
        pthread_join(threads[i], NULL);
        assert_int_equal(callers[i].right, 200);
    }
    cloche_runtime_free(runtime);
    assert_true(waitpid(-1, NULL, WNOHANG) == -1 && errno == ECHILD);
}

TEST(a_worker_outlives_the_thread_that_started_it)
{
    struct caller caller = {cloche_runtime_new(), 1, 1};
    pthread_t thread;
    assert_int_equal(pthread_create(&thread, NULL, call_many_times, &caller), 0);
    pthread_join(thread, NULL);
    usleep(100000);
    assert_int_equal(waitpid(-1, NULL, WNOHANG), 0);
    cloche_runtime_free(caller.runtime);
}

static void cancel_at_first_output(void *control, int stream, const char *bytes, size_t length)
{
    if (stream == 2 && length && bytes[0] == 'x')
        cloche_control_cancel(control);
}

TEST(a_control_streams_and_cancels)
{
    cloche_runtime *runtime = cloche_runtime_new();
    cloche_control *control = cloche_control_new();
    cloche_control_on_output(control, cancel_at_first_output, control);
    const char *spin = "{\"code\":\"console.error('x'); for (;;);\",\"language\":\"js\"}";
    assert_true(answers(runtime, control, spin, "\"cancelled\""));
    assert_true(answers(runtime, control, "{\"code\":\"1\"}", "\"cancelled\""));
    assert_true(answers(runtime, NULL, "{\"code\":\"1\"}", "\"success\":true"));
    cloche_control_free(control);
    cloche_runtime_free(runtime);
}

static void read_slowly(void *context, int stream, const char *bytes, size_t length)
{
    (void)context, (void)stream, (void)bytes, (void)length;
    sleep(2);
}

TEST(a_slow_reader_is_not_the_codes_fault)
{
    cloche_runtime *runtime = cloche_runtime_new();
    cloche_control *control = cloche_control_new();
    cloche_control_on_output(control, read_slowly, NULL);
    assert_true(answers(runtime, control, "{\"code\":\"print(1)\",\"timeout\":\"1s\"}", "\"success\":true"));
    cloche_control_free(control);
    cloche_runtime_free(runtime);
}

TEST(it_works_in_a_program_that_ignores_its_children)
{
    signal(SIGCHLD, SIG_IGN);
    cloche_runtime *runtime = cloche_runtime_new();
    const char *request = "{\"code\":\"import os; os.write(6, bytes(8))\"}";
    assert_true(answers(runtime, NULL, request, "\"teardown\":\"verified\""));
    cloche_runtime_free(runtime);
    signal(SIGCHLD, SIG_DFL);
}

static void echo(void *context, cloche_call *call, const char *arguments, size_t length)
{
    (void)context;
    cloche_call_return(call, arguments, length);
}

/* Answers nothing until it has two calls, and then those in reverse. */
static void pair_up(void *context, cloche_call *call, const char *arguments, size_t length)
{
    cloche_call **first = context;
    if (!*first) {
        *first = call;
        return;
    }
    cloche_call_return(call, arguments, length);
    cloche_call_fail(*first, "too slow");
    *first = NULL;
}

TEST(a_tool_may_answer_at_once_later_or_too_late)
{
    cloche_runtime *runtime = cloche_runtime_new();
    cloche_control *control = cloche_control_new();
    cloche_policy *policy = cloche_policy_new();
    cloche_call *held = NULL;
    assert_false(cloche_policy_add_tool(policy, "echo", "{\"effect\":\"mild\"}", echo, NULL));
    assert_non_null(strstr(cloche_policy_error(policy), "effect"));
    assert_false(cloche_policy_load(policy, "/nonexistent"));
    assert_true(
        cloche_policy_add_tool(policy, "echo", "{\"effect\":\"read\",\"schema\":{\"required\":[\"a\"]}}", echo, NULL));
    assert_true(cloche_policy_add_tool(policy, "pair", "{\"effect\":\"read\",\"timeout\":\"1s\"}", pair_up, &held));
    cloche_control_set_policy(control, policy);

    assert_true(answers(runtime, control, "{\"code\":\"call_tool('echo', a=1)\"}", "\"result\":{\"a\":1}"));
    assert_true(answers(runtime, control, "{\"code\":\"call_tool('echo')\"}", "do not fit the schema"));
    const char *both =
        "{\"language\":\"js\",\"code\":\"Promise.all([1, 2].map(n => callTool('pair', {n}).catch(e => e.message)))\"}";
    assert_true(answers(runtime, control, both, "[\"the tool pair failed: too slow\",{\"n\":2}]"));
    assert_true(answers(runtime, control, "{\"code\":\"call_tool('pair')\"}", "took more than 1 s"));
    cloche_control_free(control);
    cloche_policy_free(policy);
    cloche_runtime_free(runtime);
    cloche_call_return(held, "1", 1);
}

TEST(a_request_need_not_end_in_a_nul)
{
    cloche_runtime *runtime = cloche_runtime_new();
    cloche_envelope *whole = cloche_run(runtime, "{\"code\":\"1\"}junk", 12, NULL);
    cloche_envelope *none = cloche_run(runtime, NULL, 0, NULL);
    assert_true(cloche_envelope_success(whole));
    assert_string_equal(cloche_envelope_error_type(none), "invalid_request");
    assert_string_equal(cloche_version(), CLOCHE_VERSION);
    cloche_envelope_free(whole);
    cloche_envelope_free(none);
    cloche_runtime_free(runtime);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(threads_get_their_own_answers_and_no_process_is_left),
        cmocka_unit_test(a_worker_outlives_the_thread_that_started_it),
        cmocka_unit_test(a_control_streams_and_cancels),
        cmocka_unit_test(a_slow_reader_is_not_the_codes_fault),
        cmocka_unit_test(it_works_in_a_program_that_ignores_its_children),
        cmocka_unit_test(a_tool_may_answer_at_once_later_or_too_late),
        cmocka_unit_test(a_request_need_not_end_in_a_nul),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
