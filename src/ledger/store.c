#include "ledger/store.h"

#include <sqlite3.h>

#include "wire/frame.h"

#define MAX_STORE_SIZE (32 * MEGABYTE)
#define MAX_WAL_PAGES 200

static const struct database_format format = {
    "runs", "the run log", STORE_VERSION,
    "CREATE TABLE runs (serial INTEGER PRIMARY KEY, started_ms INTEGER, duration_ns INTEGER, cpu_ns INTEGER,"
    " ram_used INTEGER, fuel_consumed INTEGER, retries INTEGER, run_id TEXT, parent_id TEXT, task_name TEXT,"
    " source TEXT, language TEXT, engine TEXT, error_type TEXT, message TEXT, host_requests TEXT, denials TEXT);"
    "CREATE INDEX tasks ON runs (parent_id) WHERE parent_id IS NOT NULL;"};

static int note_wal_size(void *store, sqlite3 *database, const char *name, int pages)
{
    (void)database, (void)name;
    ((struct store *)store)->wal_pages = pages;
    return SQLITE_OK;
}

static bool prepare(struct store *store, struct error *error)
{
    sqlite3 *connection = store->database.connection;
    sqlite3_wal_hook(connection, note_wal_size, store);
    return (!sqlite3_exec(connection, "PRAGMA cache_size = 64", NULL, NULL, NULL) &&
            !sqlite3_prepare_v2(connection,
                                "INSERT INTO runs (" STORE_COLUMNS ") VALUES (?,?,?,?,?,?,?,?,?,?,?,?,?,?,?,?)", -1,
                                &store->insert, NULL)) ||
           database_fail(&store->database, error);
}

bool store_open(struct store *store, struct error *error)
{
    *store = (struct store){0};
    return database_open(&store->database, &format, error) && prepare(store, error);
}

void store_close(struct store *store)
{
    store->insert = NULL;
    database_close(&store->database);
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

static bool trim(const struct database *database)
{
    static const char oldest_quarter[] =
        "DELETE FROM runs WHERE serial <= (SELECT (3 * min(serial) + max(serial)) / 4 FROM runs)";
    while ((database_number(database, "PRAGMA page_count") - database_number(database, "PRAGMA freelist_count")) *
               database_number(database, "PRAGMA page_size") >
           (int64_t)MAX_STORE_SIZE)
        if (sqlite3_exec(database->connection, oldest_quarter, NULL, NULL, NULL) ||
            sqlite3_changes(database->connection) == 0)
            return false;
    return true;
}

bool store_append(struct store *store, struct slice rows, struct error *error)
{
    if (!store->database.connection) {
        store->insert = NULL;
        if (!database_reconnect(&store->database, &format, error))
            return false;
    }
    sqlite3 *database = store->database.connection;
    if ((!store->insert && !prepare(store, error)) || !database_lock(&store->database, error))
        return false;
    bool written = sqlite3_exec(database, "BEGIN IMMEDIATE", NULL, NULL, NULL) == SQLITE_OK;
    for (struct frame rest = {.rest = rows}; written && rest.rest.length;)
        written = insert_row(store->insert, &rest);
    written = (written && trim(&store->database) && sqlite3_exec(database, "COMMIT", NULL, NULL, NULL) == SQLITE_OK) ||
              database_fail(&store->database, error);
    if (!written)
        sqlite3_exec(database, "ROLLBACK", NULL, NULL, NULL);
    /* Emptied, since each process that finds the log closed must first read all of it. */
    if (written && store->wal_pages > MAX_WAL_PAGES)
        sqlite3_wal_checkpoint_v2(database, NULL, SQLITE_CHECKPOINT_TRUNCATE, NULL, NULL);
    database_unlock(&store->database);
    return written;
}
