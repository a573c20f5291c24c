/* Writers take turns by a lock of our own, since SQLite before 3.51.3 can corrupt a database in WAL mode when one
 * connection writes while another checkpoints. */
#include "ledger/store.h"

#include <fcntl.h>
#include <sys/file.h>

#include "base/clock.h"
#include "ledger/home.h"
#include "wire/frame.h"

#define MAX_STORE_SIZE (32 * MEGABYTE)
#define MAX_WAL_PAGES 200
#define LOCK_TIME (10 * SECOND)

static const char schema[] =
    "PRAGMA journal_mode = WAL; BEGIN;"
    "CREATE TABLE runs (serial INTEGER PRIMARY KEY, started_ms INTEGER, duration_ns INTEGER, cpu_ns INTEGER,"
    " ram_used INTEGER, fuel_consumed INTEGER, retries INTEGER, run_id TEXT, parent_id TEXT, task_name TEXT,"
    " source TEXT, language TEXT, engine TEXT, error_type TEXT, message TEXT, host_requests TEXT, denials TEXT);"
    "CREATE INDEX tasks ON runs (parent_id) WHERE parent_id IS NOT NULL;"
    "PRAGMA user_version = 1; COMMIT;";

static bool fail_store(const struct store *store, struct error *error)
{
    return fail(error, ERROR_UNAVAILABLE, "cannot use the run log %s: %s", sqlite3_db_filename(store->database, "main"),
                sqlite3_errmsg(store->database));
}

/* A process that is stopped while it holds the lock must not hold up the others for ever. */
static bool lock(const struct store *store, struct error *error)
{
    uint64_t deadline = clock_now() + LOCK_TIME;
    while (flock(store->lock, LOCK_EX | LOCK_NB) != 0) {
        if (errno != EWOULDBLOCK || clock_now() > deadline)
            return fail_errno(error, ERROR_UNAVAILABLE, "cannot lock the run log");
        usleep(500);
    }
    return true;
}

static int64_t ask_number(sqlite3 *database, const char *query)
{
    sqlite3_stmt *statement = NULL;
    bool found =
        sqlite3_prepare_v2(database, query, -1, &statement, NULL) == SQLITE_OK && sqlite3_step(statement) == SQLITE_ROW;
    int64_t number = found ? sqlite3_column_int64(statement, 0) : -1;
    sqlite3_finalize(statement);
    return number;
}

static int note_wal_size(void *store, sqlite3 *database, const char *name, int pages)
{
    (void)database, (void)name;
    ((struct store *)store)->wal_pages = pages;
    return SQLITE_OK;
}

static bool prepare(struct store *store, struct error *error)
{
    sqlite3 *database = store->database;
    sqlite3_busy_timeout(database, 2000);
    /* A checkpoint waits for the disk, which a short command should seldom have to. */
    sqlite3_db_config(database, SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, 1, NULL);
    sqlite3_wal_hook(database, note_wal_size, store);
    if (sqlite3_exec(database, "PRAGMA synchronous = NORMAL; PRAGMA cache_size = 64", NULL, NULL, NULL))
        return fail_store(store, error);
    int64_t version = ask_number(database, "PRAGMA user_version");
    if (version > STORE_VERSION) {
        fail(error, ERROR_UNAVAILABLE, "the run log %s is from a later version of Cloche",
             sqlite3_db_filename(database, "main"));
        return with_hint(error, "use that version, or set CLOCHE_HOME to another folder");
    }
    if (version < 0 || (version == 0 && sqlite3_exec(database, schema, NULL, NULL, NULL)) ||
        sqlite3_prepare_v2(database, "INSERT INTO runs (" STORE_COLUMNS ") VALUES (?,?,?,?,?,?,?,?,?,?,?,?,?,?,?,?)",
                           -1, &store->insert, NULL))
        return fail_store(store, error);
    return true;
}

bool store_open(struct store *store, struct error *error)
{
    *store = (struct store){.lock = -1};
    SCOPED_BUFFER struct buffer path = {0};
    if (!home_find(&path))
        return fail(error, ERROR_UNAVAILABLE, "there is no folder for the run log: set CLOCHE_HOME");
    if (!home_make(path.data))
        return fail_errno(error, ERROR_UNAVAILABLE, "cannot make %s for the run log", path.data);
    size_t length = path.length;
    buffer_append_text(&path, "/runs.lock");
    store->lock = path.failed ? -1 : open(path.data, O_RDWR | O_CREAT | O_CLOEXEC, 0600);
    if (store->lock < 0)
        return fail_errno(error, ERROR_UNAVAILABLE, "cannot open %s for the run log", path.data);
    buffer_truncate(&path, length);
    buffer_append_text(&path, "/runs.db");
    if (sqlite3_open_v2(path.data, &store->database, SQLITE_OPEN_READWRITE | SQLITE_OPEN_CREATE | SQLITE_OPEN_NOMUTEX,
                        NULL))
        return fail(error, ERROR_UNAVAILABLE, "cannot open the run log %s", path.data);
    bool ready = lock(store, error) && prepare(store, error);
    flock(store->lock, LOCK_UN);
    return ready;
}

void store_close(struct store *store)
{
    sqlite3_finalize(store->insert);
    sqlite3_close(store->database);
    close_fd(&store->lock);
    *store = (struct store){.lock = -1};
}

static bool insert_row(sqlite3_stmt *insert, struct frame *rows)
{
    int column = 1;
    sqlite3_clear_bindings(insert);
    for (; column <= STORE_NUMBER_COUNT; column++) {
        uint64_t number = frame_take_number(rows);
        if (number != UINT64_MAX)
            sqlite3_bind_int64(insert, column, (int64_t)number);
    }
    for (; column <= STORE_NUMBER_COUNT + STORE_TEXT_COUNT; column++) {
        struct slice text = frame_take_bytes(rows);
        if (text.length)
            sqlite3_bind_text(insert, column, text.data, (int)text.length, SQLITE_STATIC);
    }
    bool inserted = !rows->broken && sqlite3_step(insert) == SQLITE_DONE;
    return sqlite3_reset(insert) == SQLITE_OK && inserted;
}

static bool trim(sqlite3 *database)
{
    static const char oldest_quarter[] =
        "DELETE FROM runs WHERE serial <= (SELECT (3 * min(serial) + max(serial)) / 4 FROM runs)";
    while ((ask_number(database, "PRAGMA page_count") - ask_number(database, "PRAGMA freelist_count")) *
               ask_number(database, "PRAGMA page_size") >
           (int64_t)MAX_STORE_SIZE)
        if (sqlite3_exec(database, oldest_quarter, NULL, NULL, NULL) || sqlite3_changes(database) == 0)
            return false;
    return true;
}

bool store_append(struct store *store, struct slice rows, struct error *error)
{
    sqlite3 *database = store->database;
    if (!lock(store, error))
        return false;
    bool written = sqlite3_exec(database, "BEGIN IMMEDIATE", NULL, NULL, NULL) == SQLITE_OK;
    for (struct frame rest = {.rest = rows}; written && rest.rest.length;)
        written = insert_row(store->insert, &rest);
    written = (written && trim(database) && sqlite3_exec(database, "COMMIT", NULL, NULL, NULL) == SQLITE_OK) ||
              fail_store(store, error);
    if (!written)
        sqlite3_exec(database, "ROLLBACK", NULL, NULL, NULL);
    /* Emptied, since each process that finds the log closed must first read all of it. */
    if (written && store->wal_pages > MAX_WAL_PAGES)
        sqlite3_wal_checkpoint_v2(database, NULL, SQLITE_CHECKPOINT_TRUNCATE, NULL, NULL);
    flock(store->lock, LOCK_UN);
    return written;
}
