/* Live sandboxes through the C API, so that the sanitizers see the supervisor's side of them. */
#include "testing.h"

#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <sys/wait.h>

#include "base/slice.h"
#include "cloche.h"
#include "supervisor/sandbox/operation.h"

#define THREADS 4

static const char *const settings[] = {"{\"engine\":\"wasm\",\"ram\":\"64MB\"}",
                                       "{\"engine\":\"process\",\"ram\":\"64MB\"}"};

static bool has(cloche_envelope *envelope, const char *wanted)
{
    bool found = strstr(cloche_envelope_json(envelope, NULL), wanted);
    if (!found)
        fprintf(stderr, "wanted %s in %s\n", wanted, cloche_envelope_json(envelope, NULL));
    cloche_envelope_free(envelope);
    return found;
}

static bool succeeds(cloche_envelope *envelope)
{
    return has(envelope, "\"success\":true");
}

static bool answers(cloche_sandbox *sandbox, const char *code, const char *wanted)
{
    char request[200];
    int length = snprintf(request, sizeof request, "{\"code\":\"%s\"}", code);
    return has(cloche_sandbox_run(sandbox, request, (size_t)length, NULL), wanted);
}

static cloche_sandbox *open_with(cloche_runtime *runtime, const char *text, const cloche_control *control)
{
    cloche_sandbox *sandbox = NULL;
    assert_true(succeeds(cloche_sandbox_open(runtime, text, strlen(text), control, &sandbox)));
    assert_true(answers(sandbox, "x = 1", "\"state\":\"kept\""));
    return sandbox;
}

static void *count_in_a_copy(void *sandbox)
{
    cloche_sandbox *copy = NULL;
    bool is_right = succeeds(cloche_sandbox_fork(sandbox, NULL, &copy)) && answers(copy, "x += 1; x", "\"result\":2,");
    cloche_sandbox_free(copy);
    return is_right ? sandbox : NULL;
}

TEST(a_live_sandbox_is_copied_lost_restored_and_closed)
{
    cloche_runtime *runtime = cloche_runtime_new();
    for (size_t engine = 0; engine < COUNT_OF(settings); engine++) {
        cloche_sandbox *sandbox = open_with(runtime, settings[engine], NULL);
        cloche_snapshot *snapshot = NULL;
        assert_true(succeeds(cloche_sandbox_write_file(sandbox, "d/a", "\0\1", 2, NULL)));
        assert_true(succeeds(cloche_sandbox_snapshot(sandbox, NULL, &snapshot)));
        pthread_t threads[THREADS];
        for (size_t i = 0; i < THREADS; i++)
            assert_int_equal(pthread_create(&threads[i], NULL, count_in_a_copy, sandbox), 0);
        for (size_t i = 0; i < THREADS; i++) {
            void *right = NULL;
            pthread_join(threads[i], &right);
            assert_non_null(right);
        }
        assert_true(answers(sandbox, "import os; os.abort()", "\"state\":\"lost\""));
        assert_true(has(cloche_sandbox_list_files(sandbox, NULL, NULL), engine ? "\"name\":\"d\"" : "sandbox_gone"));
        assert_true(succeeds(cloche_sandbox_restore(sandbox, snapshot, NULL)));
        assert_true(has(cloche_sandbox_read_file(sandbox, "none", NULL), "\"exception\":\"ENOENT\""));
        size_t length = 0;
        cloche_envelope *read = cloche_sandbox_read_file(sandbox, "d/a", NULL);
        assert_memory_equal(cloche_envelope_data(read, &length), "\0\1", 2);
        assert_int_equal(length, 2);
        cloche_envelope_free(read);
        assert_true(has(cloche_sandbox_close(sandbox), "\"teardown\":\"verified\""));
        assert_true(has(cloche_sandbox_restore(sandbox, snapshot, NULL), "sandbox_gone"));
        cloche_sandbox_free(sandbox);
        cloche_snapshot_free(snapshot);
    }
    cloche_runtime_free(runtime);
    assert_int_equal(waitpid(-1, NULL, WNOHANG), -1);
}

TEST(wrong_settings_open_nothing)
{
    static const char *const wrong[] = {"{",
                                        "{\"code\":\"1\"}",
                                        "{\"language\":\"wasm\"}",
                                        "{\"max_retries\":1}",
                                        "{\"idle_timeout\":5}",
                                        "{\"allowed_files\":[\"/no/such/folder\"]}"};
    cloche_runtime *runtime = cloche_runtime_new();
    for (size_t i = 0; i < COUNT_OF(wrong); i++) {
        cloche_sandbox *sandbox = NULL;
        assert_true(has(cloche_sandbox_open(runtime, wrong[i], strlen(wrong[i]), NULL, &sandbox), "invalid_request"));
        assert_null(sandbox);
    }
    cloche_runtime_free(runtime);
}

static void call_again(void *sandbox, cloche_call *call, const char *arguments, size_t length)
{
    (void)arguments, (void)length;
    bool is_busy = answers(*(cloche_sandbox **)sandbox, "1", "\"busy\"");
    cloche_call_return(call, is_busy ? "1" : "0", 1);
}

TEST(a_handler_that_calls_its_own_sandbox_is_refused)
{
    cloche_runtime *runtime = cloche_runtime_new();
    cloche_policy *policy = cloche_policy_new();
    cloche_control *control = cloche_control_new();
    cloche_sandbox *sandbox = NULL;
    assert_true(cloche_policy_add_tool(policy, "again", "{\"effect\":\"read\"}", call_again, (void *)&sandbox));
    cloche_control_set_policy(control, policy);
    sandbox = open_with(runtime, settings[0], control);
    assert_true(answers(sandbox, "call_tool('again')", "\"result\":1,"));
    cloche_sandbox_free(sandbox);
    cloche_control_free(control);
    cloche_policy_free(policy);
    cloche_runtime_free(runtime);
}

/* A sandbox on the process engine whose tool `visit` is given a copy of it. */
struct family {
    cloche_runtime *runtime;
    cloche_policy *policy;
    cloche_control *control;
    cloche_sandbox *sandbox;
    cloche_sandbox *copy;
    pthread_t other_caller;
};

static void family_open(struct family *family, cloche_tool_handler *visit)
{
    *family = (struct family){cloche_runtime_new(), cloche_policy_new(), cloche_control_new()};
    assert_true(cloche_policy_add_tool(family->policy, "visit", "{\"effect\":\"read\"}", visit, family));
    cloche_control_set_policy(family->control, family->policy);
    family->sandbox = open_with(family->runtime, settings[1], family->control);
    assert_true(succeeds(cloche_sandbox_fork(family->sandbox, NULL, &family->copy)));
}

static void family_close(struct family *family)
{
    cloche_sandbox_free(family->copy);
    cloche_sandbox_free(family->sandbox);
    cloche_control_free(family->control);
    cloche_policy_free(family->policy);
    cloche_runtime_free(family->runtime);
}

static void *read_x(void *sandbox)
{
    return answers(sandbox, "x", "\"result\":1,") ? sandbox : NULL;
}

static cloche_control *patience;

static void lose_patience(int number)
{
    (void)number;
    cloche_control_cancel(patience); /* NOLINT(bugprone-signal-handler,cert-sig30-c,cert-msc54-cpp): it is safe */
}

static size_t count_operations(struct sandbox_group *group)
{
    size_t count = 0;
    pthread_mutex_lock(&group->lock);
    for (struct operation *operation = TAILQ_FIRST(&group->queue); operation; operation = TAILQ_NEXT(operation, link))
        count++;
    pthread_mutex_unlock(&group->lock);
    return count;
}

/* The other thread is first in the queue for the copy, and waits for this one's call. */
static void call_a_busy_copy(void *context, cloche_call *call, const char *arguments, size_t length)
{
    (void)arguments, (void)length;
    struct family *family = context;
    assert_int_equal(pthread_create(&family->other_caller, NULL, read_x, family->copy), 0);
    while (count_operations(((struct sandbox *)family->copy)->group) < 2)
        usleep(1000);
    const char *request = "{\"code\":\"1\"}";
    alarm(5);
    bool is_busy = has(cloche_sandbox_run(family->copy, request, strlen(request), patience), "\"busy\"");
    alarm(0);
    cloche_call_return(call, is_busy ? "1" : "0", 1);
}

TEST(a_handler_does_not_wait_for_a_copy_that_is_waiting_for_it)
{
    struct family family;
    void *right = NULL;
    patience = cloche_control_new();
    signal(SIGALRM, lose_patience);
    family_open(&family, call_a_busy_copy);
    bool was_refused = answers(family.sandbox, "call_tool('visit')", "\"result\":1,");
    pthread_join(family.other_caller, &right);
    family_close(&family);
    cloche_control_free(patience);
    assert_true(was_refused);
    assert_non_null(right);
}

static void free_the_copy(void *context, cloche_call *call, const char *arguments, size_t length)
{
    (void)arguments, (void)length;
    struct family *family = context;
    cloche_sandbox_free(family->copy);
    family->copy = NULL;
    cloche_call_return(call, "7", 1);
}

TEST(a_copy_that_a_handler_frees_goes_after_the_call)
{
    const char *count_processes = "import os; sum(map(str.isdigit, os.listdir('/proc')))";
    struct family family;
    family_open(&family, free_the_copy);
    assert_true(answers(family.sandbox, count_processes, "\"result\":3,"));
    assert_true(answers(family.sandbox, "call_tool('visit') + x", "\"result\":8,"));
    assert_true(answers(family.sandbox, count_processes, "\"result\":2,"));
    family_close(&family);
}

static bool has_data(cloche_envelope *envelope, const char *wanted)
{
    size_t length = 0;
    const void *data = cloche_envelope_data(envelope, &length);
    bool is_right = length == strlen(wanted) && (length == 0 || memcmp(data, wanted, length) == 0);
    return succeeds(envelope) && is_right;
}

TEST(a_file_is_a_handle_that_may_outlast_its_sandbox)
{
    cloche_runtime *runtime = cloche_runtime_new();
    for (size_t engine = 0; engine < COUNT_OF(settings); engine++) {
        cloche_sandbox *sandbox = open_with(runtime, settings[engine], NULL);
        cloche_file *files[4] = {0};
        cloche_watch *watch = NULL;
        assert_true(has(cloche_sandbox_open_file(sandbox, "d/a", NULL, &files[0]), "ENOENT") && !files[0]);
        for (size_t i = 0; i < 3; i++)
            assert_true(succeeds(cloche_sandbox_create_file(sandbox, "d/a", NULL, &files[i])) &&
                        succeeds(cloche_file_write(files[i], &"123"[i], 1, NULL)));
        cloche_envelope_free(cloche_sandbox_watch(sandbox, NULL, true, NULL, &watch));
        assert_true(!watch || has(cloche_watch_read(watch, 0, NULL), "\"result\":[]"));
        assert_true(succeeds(cloche_file_commit(files[0], NULL)));
        assert_true(!watch || has(cloche_watch_read(watch, -1, NULL), "\"path\":\"/sandbox/d\""));
        assert_true(has(cloche_file_write(files[0], "more", 4, NULL), "EBADF"));
        cloche_file_free(files[1]);

        assert_true(succeeds(cloche_sandbox_move(sandbox, "d", "/tmp/", NULL)));
        assert_true(has(cloche_sandbox_open_file(sandbox, "/tmp/d/a", NULL, &files[3]), "\"size\":1,"));
        assert_true(succeeds(cloche_sandbox_remove(sandbox, "/tmp/d", NULL)));
        assert_true(has_data(cloche_file_read(files[3], NULL), "1") && has_data(cloche_file_read(files[3], NULL), ""));

        cloche_sandbox_free(sandbox);
        assert_true(has(cloche_file_commit(files[2], NULL), "sandbox_gone"));
        cloche_file_free(files[0]);
        cloche_file_free(files[2]);
        cloche_file_free(files[3]);
        cloche_watch_free(watch);
    }
    cloche_runtime_free(runtime);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_live_sandbox_is_copied_lost_restored_and_closed),
        cmocka_unit_test(wrong_settings_open_nothing),
        cmocka_unit_test(a_handler_that_calls_its_own_sandbox_is_refused),
        cmocka_unit_test(a_handler_does_not_wait_for_a_copy_that_is_waiting_for_it),
        cmocka_unit_test(a_copy_that_a_handler_frees_goes_after_the_call),
        cmocka_unit_test(a_file_is_a_handle_that_may_outlast_its_sandbox),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
