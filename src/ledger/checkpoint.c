#include "ledger/checkpoint.h"

#include <sqlite3.h>

#include "base/clock.h"
#include "base/thread.h"

/* Lengths of the log, in pages of 4 KB. */
#define USUAL_PAGES 1000
#define BUSY_PAGES 4000
#define MOST_PAGES 16000 /* then writers wait for the disk */
#define FEW_PAGES 100    /* are left to a writer */

#define MOST_ROUNDS 5
#define BUSY_TIME SECOND

static sqlite3 *connect_to(const char *path)
{
    sqlite3 *connection = NULL;
    if (sqlite3_open_v2(path, &connection, SQLITE_OPEN_READWRITE | SQLITE_OPEN_NOMUTEX, NULL) ||
        sqlite3_db_config(connection, SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, 1, NULL) ||
        sqlite3_exec(connection, "PRAGMA synchronous = NORMAL; PRAGMA user_version", NULL, NULL, NULL)) {
        sqlite3_close(connection);
        return NULL;
    }
    return connection;
}

/* Returns how much of the log has been copied, or -1.
 *
 * The fault that database.h tells of needs a writer to restart the log as a checkpoint begins. The reader rules that
 * out: while it reads from the log no writer can restart it, and while it does not no checkpoint can copy anything. */
static int copy_unlocked(sqlite3 *copier, sqlite3 *reader)
{
    int copied = -1;
    bool is_copied = !sqlite3_exec(reader, "BEGIN; PRAGMA user_version", NULL, NULL, NULL) &&
                     sqlite3_txn_state(reader, "main") == SQLITE_TXN_READ &&
                     !sqlite3_wal_checkpoint_v2(copier, "main", SQLITE_CHECKPOINT_PASSIVE, NULL, &copied);
    sqlite3_exec(reader, "ROLLBACK", NULL, NULL, NULL);
    /* SQLite syncs the database only in the checkpoint that reaches the log's end, which would be the writer's. */
    sqlite3_file *file = NULL;
    return is_copied && !sqlite3_file_control(copier, "main", SQLITE_FCNTL_FILE_POINTER, (void *)&file) &&
                   !file->pMethods->xSync(file, SQLITE_SYNC_NORMAL)
               ? copied
               : -1;
}

/* Each round copies what was written during the one before. */
static void *copy_most(void *context)
{
    struct checkpointer *checkpointer = context;
    if (database_try_enter()) {
        sqlite3 *copier = connect_to(checkpointer->path);
        sqlite3 *reader = connect_to(checkpointer->path);
        for (int round = 0, before = 0; copier && reader && round < MOST_ROUNDS; round++) {
            int copied = copy_unlocked(copier, reader);
            if (copied - before < FEW_PAGES)
                break;
            before = copied;
        }
        sqlite3_close(reader);
        sqlite3_close(copier);
        database_leave();
    }
    checkpointer->is_thread_done = true;
    return NULL;
}

static bool start_thread(struct checkpointer *checkpointer, const struct database *database)
{
    checkpointer->path = database->path.data;
    checkpointer->is_thread_done = false;
    checkpointer->has_grown = true;
    return (checkpointer->has_thread = thread_start(&checkpointer->thread, copy_most, checkpointer));
}

static void await_thread(struct checkpointer *checkpointer)
{
    if (checkpointer->has_thread)
        pthread_join(checkpointer->thread, NULL);
    checkpointer->has_thread = false;
}

static bool is_writers_turn(struct checkpointer *checkpointer, const struct database *database, int pages,
                            bool may_grow)
{
    if (checkpointer->has_thread)
        return checkpointer->is_thread_done || pages >= MOST_PAGES;
    if (!may_grow || clock_now() > checkpointer->busy_until)
        return pages >= USUAL_PAGES;
    return pages >= BUSY_PAGES && !start_thread(checkpointer, database);
}

void checkpointer_note_commit(struct checkpointer *checkpointer, const struct database *database, int pages,
                              bool may_grow)
{
    if (pages < checkpointer->stuck_at || !may_grow)
        checkpointer->stuck_at = 0;
    if (!is_writers_turn(checkpointer, database, pages - checkpointer->stuck_at, may_grow))
        return;
    await_thread(checkpointer);
    int copied = 0;
    sqlite3_wal_checkpoint_v2(database->connection, "main", SQLITE_CHECKPOINT_PASSIVE, NULL, &copied);
    checkpointer->stuck_at = copied < pages ? pages : 0;
    checkpointer->busy_until = clock_now() + BUSY_TIME;
}

void checkpointer_close(struct checkpointer *checkpointer, const struct database *database)
{
    struct error ignored;
    await_thread(checkpointer);
    if (checkpointer->has_grown && database->connection && database_lock(database, &ignored)) {
        sqlite3_busy_timeout(database->connection, 0);
        sqlite3_wal_checkpoint_v2(database->connection, "main", SQLITE_CHECKPOINT_TRUNCATE, NULL, NULL);
        database_unlock(database);
    }
    *checkpointer = (struct checkpointer){0};
}
