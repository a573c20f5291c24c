#include "testing.h"

#include <fcntl.h>
#include <sqlite3.h>
#include <stdio.h>

#include "authority/approval.h"
#include "base/tree.h"
#include "ledger/home.h"
#include "supervisor/plans/plan.h"

#define PLANS 8

struct home {
    char path[32];
    struct ledger ledger;
};

static void home_open(struct home *home)
{
    *home = (struct home){"/tmp/cloche-plans-XXXXXX"};
    assert_non_null(mkdtemp(home->path));
    setenv("CLOCHE_HOME", home->path, 1);
    ledger_init(&home->ledger);
}

static void home_close(struct home *home)
{
    ledger_close(&home->ledger);
    tree_remove(AT_FDCWD, home->path);
}

struct work {
    size_t steps; /* of SQLite's, in all */
    size_t subjects;
    size_t most_subjects; /* read in one transaction */
};

static int count_step(void *work)
{
    ((struct work *)work)->steps++;
    return 0;
}

static int count_subjects(unsigned event, void *context, void *statement, void *text)
{
    (void)event, (void)statement;
    struct work *work = context;
    work->subjects = strstr(text, "BEGIN") ? 0 : work->subjects + (strstr(text, "subject") != NULL);
    work->most_subjects = larger(work->most_subjects, work->subjects);
    return 0;
}

static void add_plan(struct ledger *ledger, int number, int parts)
{
    struct error error;
    struct approval_request plan = {.is_plan = true};
    buffer_append_text(&plan.subject, "{\"input\":{\"stored\":{\"leftover\":1}},\"stored\":{");
    for (int part = 0; part < parts; part++)
        buffer_format(&plan.subject, "%s\"%d-%d\":1", part ? "," : "", number, part);
    buffer_append_text(&plan.subject, "}}");
    assert_true(approval_ask(ledger, NULL, 600 * SECOND, &plan, &error));
    approval_request_free(&plan);
}

/* What a sweep asks of the ledger, when each plan that is waiting has so many parts in the store. */
static struct work sweep_with(int parts)
{
    char path[64];
    struct home home;
    struct work work = {0};
    home_open(&home);
    for (int number = 0; number < PLANS; number++)
        add_plan(&home.ledger, number, parts);
    snprintf(path, sizeof path, "%s/plans/v1", home.path);
    assert_true(home_make(path));
    SCOPED_FD int store = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    const char *const names[] = {"leftover", "0-0", "7-0"};
    for (size_t i = 0; i < COUNT_OF(names); i++)
        assert_int_equal(mkdirat(store, names[i], 0700), 0);

    sqlite3_progress_handler(home.ledger.database.connection, 1, count_step, &work);
    sqlite3_trace_v2(home.ledger.database.connection, SQLITE_TRACE_STMT, count_subjects, &work);
    plan_tidy(&home.ledger);
    for (size_t i = 0; i < COUNT_OF(names); i++)
        assert_int_equal(faccessat(store, names[i], F_OK, 0) == 0, i > 0);
    home_close(&home);
    return work;
}

TEST(a_sweep_holds_the_ledger_for_one_plan_at_a_time_and_parses_outside)
{
    struct work few = sweep_with(1);
    struct work many = sweep_with(100);
    assert_in_range(many.steps, 1, 2 * few.steps);
    assert_int_equal(many.most_subjects, 1);
}

static bool use(struct ledger *ledger, const struct approval_request *plan, const char *run_id, struct error *error)
{
    assert_true(ledger_begin(ledger, LEDGER_WRITE, error));
    return ledger_end(ledger, approval_use(ledger, plan, run_id, error), error);
}

/* An attempt looks at the state first, and outside the transaction that uses it. */
TEST(of_two_attempts_that_saw_an_approval_only_one_uses_it)
{
    struct home home;
    struct error error;
    struct approval_request plan = {.is_plan = true};
    home_open(&home);
    buffer_append_text(&plan.subject, "{}");
    assert_true(approval_ask(&home.ledger, NULL, 600 * SECOND, &plan, &error));
    assert_true(approval_answer(&home.ledger, &plan, true, &error));
    bool first = use(&home.ledger, &plan, "first", &error);
    bool second = use(&home.ledger, &plan, "second", &error);
    approval_request_free(&plan);
    home_close(&home);
    assert_true(first);
    assert_false(second);
    assert_int_equal(error.type, ERROR_CONFLICT);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_sweep_holds_the_ledger_for_one_plan_at_a_time_and_parses_outside),
        cmocka_unit_test(of_two_attempts_that_saw_an_approval_only_one_uses_it),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
