#include "testing.h"

#include <fcntl.h>
#include <sqlite3.h>
#include <stdio.h>
#include <sys/stat.h>

#include "base/thread.h"
#include "base/tree.h"
#include "ledger/ledger.h"

#define MEMBERS 5

struct home {
    char path[32];
    struct ledger ledger;
    int commits;
};

static int count_commit(void *home)
{
    ((struct home *)home)->commits++;
    return 0;
}

static void home_open(struct home *home)
{
    struct error error;
    *home = (struct home){"/tmp/cloche-group-XXXXXX"};
    assert_non_null(mkdtemp(home->path));
    setenv("CLOCHE_HOME", home->path, 1);
    ledger_init(&home->ledger);
    assert_true(ledger_begin(&home->ledger, LEDGER_READ, &error) && ledger_end(&home->ledger, true, &error));
    sqlite3_commit_hook(home->ledger.database.connection, count_commit, home);
}

static void home_close(struct home *home)
{
    ledger_close(&home->ledger);
    tree_remove(AT_FDCWD, home->path);
}

/* What has been committed, as another process would see it. */
static int64_t ask(const char *folder, const char *query)
{
    char path[64];
    struct database other = {0};
    snprintf(path, sizeof path, "%s/ledger.db", folder);
    sqlite3_open_v2(path, &other.connection, SQLITE_OPEN_READONLY, NULL);
    sqlite3_busy_timeout(other.connection, 60000);
    int64_t number = database_number(&other, query);
    sqlite3_close(other.connection);
    return number;
}

struct member {
    enum {
        WRITES,
        REFUSES,
        WRITES_AND_REFUSES
    } manner;
    uint64_t size;
    struct submission submission;
    struct home *home;
    uint64_t number;
    pthread_t thread;
    struct error error;
    bool was_durable;
    bool is_kept;
    int64_t rows_on_return;
};

static bool write_member(struct ledger *ledger, void *context, struct error *error)
{
    struct member *member = context;
    member->was_durable = database_number(&ledger->database, "PRAGMA synchronous") == 2;
    if (member->manner != REFUSES)
        ledger_change(ledger, "INSERT INTO envelopes VALUES (?, 0, zeroblob(?))",
                      CELLS(NUMBER(member->number), NUMBER(member->size)));
    return member->manner == WRITES || fail(error, ERROR_DENIED, "member %d", (int)member->number);
}

static void *await_member(void *context)
{
    struct member *member = context;
    char query[80];
    member->is_kept = group_commit_await(&member->home->ledger, &member->submission, &member->error);
    snprintf(query, sizeof query, "SELECT count(*) FROM envelopes WHERE serial = %d", (int)member->number);
    member->rows_on_return = ask(member->home->path, query);
    return NULL;
}

static bool is_ready(struct member *member)
{
    SCOPED_LOCK(&member->home->ledger.queue.lock);
    return member->submission.state == SUBMISSION_READY;
}

/* The first is ready last, so all are there when a group is taken. Only the member at `loser` may fail. */
static void submit_together(struct home *home, struct member *members, int loser)
{
    for (int i = 0; i < MEMBERS; i++) {
        members[i].home = home;
        members[i].number = (uint64_t)i;
        members[i].submission.write = write_member;
        members[i].submission.context = &members[i];
        group_commit_enqueue(&home->ledger, &members[i].submission);
    }
    for (int i = 1; i < MEMBERS; i++) {
        assert_true(thread_start(&members[i].thread, await_member, &members[i]));
        while (!is_ready(&members[i]))
            usleep(100);
    }
    await_member(&members[0]);
    for (int i = 1; i < MEMBERS; i++)
        pthread_join(members[i].thread, NULL);
    for (int i = 0; i < MEMBERS; i++) {
        assert_int_equal(members[i].is_kept, i != loser);
        assert_int_equal(members[i].rows_on_return, i != loser);
        assert_int_equal(members[i].error.type == ERROR_NONE, i != loser);
    }
}

TEST(members_share_a_commit_that_one_refusal_does_not_spoil)
{
    struct home home;
    struct member members[MEMBERS] = {[2] = {REFUSES}};
    home_open(&home);
    submit_together(&home, members, 2);
    assert_string_equal(members[2].error.message, "member 2");
    assert_int_equal(home.commits, 1);
    assert_false(members[0].was_durable);
    home_close(&home);
}

TEST(what_a_member_wrote_before_refusing_is_undone_and_no_more)
{
    struct home home;
    struct member members[MEMBERS] = {[2] = {WRITES_AND_REFUSES}};
    home_open(&home);
    submit_together(&home, members, 2);
    assert_string_equal(members[2].error.message, "member 2");
    home_close(&home);
}

TEST(a_member_that_finds_no_room_fails_alone)
{
    struct home home;
    struct member members[MEMBERS] = {[3] = {.size = MEGABYTE}};
    home_open(&home);
    assert_int_equal(database_number(&home.ledger.database, "PRAGMA max_page_count = 100"), 100);
    submit_together(&home, members, 3);
    assert_non_null(strstr(members[3].error.message, "full"));
    home_close(&home);
}

TEST(one_durable_member_makes_its_group_durable)
{
    struct home home;
    struct member members[MEMBERS] = {[3].submission.is_durable = true};
    home_open(&home);
    submit_together(&home, members, -1);
    assert_true(members[3].was_durable);
    assert_int_equal(home.commits, 1);
    home_close(&home);
}

TEST(a_large_member_has_a_commit_of_its_own)
{
    struct home home;
    struct member members[MEMBERS] = {[2].submission.size = 2 * MEGABYTE};
    home_open(&home);
    submit_together(&home, members, -1);
    assert_int_equal(home.commits, 3);
    home_close(&home);
}

/* Queues a receipt with that sequence, and returns the sequence that was predicted for the one before. */
static uint64_t queue_receipt(struct chain_tips *tips, uint64_t sequence, struct chain_tip **tip)
{
    struct chain_link predicted;
    *tip = chain_tip_lock(tips, slice_of("local"), &predicted);
    chain_tip_unlock(tips, *tip, &(struct chain_link){sequence});
    return predicted.sequence;
}

TEST(a_chains_tip_follows_the_queue_and_recovers_from_a_wrong_prediction)
{
    struct chain_tips tips = CHAIN_TIPS_INITIALIZER;
    struct chain_tip *tip = NULL;
    assert_int_equal(queue_receipt(&tips, 0, &tip), 0);
    chain_tip_settle(&tips, tip, &(struct chain_link){7}, false);
    assert_int_equal(queue_receipt(&tips, 8, &tip), 7);
    assert_int_equal(queue_receipt(&tips, 9, &tip), 8);
    chain_tip_settle(&tips, tip, &(struct chain_link){21}, false);
    chain_tip_settle(&tips, tip, &(struct chain_link){20}, false);
    assert_int_equal(queue_receipt(&tips, 22, &tip), 21);
}

static long count_writes(void)
{
    char text[512] = "";
    SCOPED_FD int file = open("/proc/thread-self/io", O_RDONLY | O_CLOEXEC);
    const char *field = read(file, text, sizeof text - 1) > 0 ? strstr(text, "syscw:") : NULL;
    return field ? strtol(field + strlen("syscw:"), NULL, 10) : -1;
}

/* The larger ones outgrow a batch, and then SQLite's cache, so that pages in the log are written over. */
TEST(a_commit_of_any_size_is_whole_and_a_small_one_is_one_write)
{
    struct home home;
    struct error error;
    home_open(&home);
    for (uint64_t size = 1; size < 10 * MEGABYTE; size *= 3) {
        long before = count_writes();
        assert_true(ledger_begin(&home.ledger, size % 4 == 1 ? LEDGER_WRITE : LEDGER_DURABLE, &error));
        ledger_change(&home.ledger, "REPLACE INTO envelopes VALUES (1, 0, printf('%.*c', ?, 'a'))",
                      CELLS(NUMBER(size)));
        ledger_change(&home.ledger, "UPDATE envelopes SET body = upper(body)", NULL);
        assert_true(ledger_end(&home.ledger, true, &error));
        if (before >= 0 && size < 50 * KILOBYTE)
            assert_int_equal(count_writes() - before, 1);
        assert_int_equal(ask(home.path, "SELECT length(body) - length(ltrim(body, 'A')) FROM envelopes"), size);
    }
    home_close(&home);
}

static off_t log_size(const struct home *home)
{
    char path[64];
    struct stat status;
    snprintf(path, sizeof path, "%s/ledger.db-wal", home->path);
    assert_int_equal(stat(path, &status), 0);
    return status.st_size;
}

/* 100 MB, as a ledger that is busy however slow this machine is. */
static void write_busily(struct home *home, bool has_ample_room)
{
    struct ledger *ledger = &home->ledger;
    struct error error;
    for (int i = 0; i < 1000; i++) {
        assert_true(ledger_begin(ledger, LEDGER_WRITE, &error));
        ledger->has_ample_room = has_ample_room;
        ledger->checkpointer.busy_until = NEVER;
        ledger_change(ledger, "REPLACE INTO envelopes VALUES (?1 % 50, ?1, printf('%.*c', 100000, char(33 + ?1 % 90)))",
                      CELLS(NUMBER((uint64_t)i)));
        assert_true(ledger_end(ledger, true, &error));
    }
}

TEST(a_busy_ledgers_log_is_bounded_and_all_of_it_reaches_the_database)
{
    struct home home;
    home_open(&home);
    write_busily(&home, false);
    assert_in_range(log_size(&home), 1, 5 * MEGABYTE);
    write_busily(&home, true);
    assert_in_range(log_size(&home), 15 * MEGABYTE, 70 * MEGABYTE);
    ledger_close(&home.ledger);
    assert_int_equal(log_size(&home), 0);
    assert_int_equal(ask(home.path, "SELECT integrity_check = 'ok' FROM pragma_integrity_check"), 1);
    assert_int_equal(ask(home.path, "SELECT count(*) FROM envelopes WHERE running_total >= 950 AND"
                                    " body = printf('%.*c', 100000, char(33 + running_total % 90))"),
                     50);
    home_close(&home);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(members_share_a_commit_that_one_refusal_does_not_spoil),
        cmocka_unit_test(what_a_member_wrote_before_refusing_is_undone_and_no_more),
        cmocka_unit_test(a_member_that_finds_no_room_fails_alone),
        cmocka_unit_test(one_durable_member_makes_its_group_durable),
        cmocka_unit_test(a_large_member_has_a_commit_of_its_own),
        cmocka_unit_test(a_chains_tip_follows_the_queue_and_recovers_from_a_wrong_prediction),
        cmocka_unit_test(a_commit_of_any_size_is_whole_and_a_small_one_is_one_write),
        cmocka_unit_test(a_busy_ledgers_log_is_bounded_and_all_of_it_reaches_the_database),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
