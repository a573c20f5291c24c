#include "ledger/database.h"

#include <fcntl.h>
#include <pthread.h>
#include <sqlite3.h>
#include <sys/file.h>
#include <sys/stat.h>

#include "base/clock.h"
#include "base/thread.h"
#include "ledger/home.h"

/* A process that is stopped while it holds the lock must not hold up the others for ever. */
#define LOCK_TIME (30 * SECOND)

static pthread_rwlock_t in_use = PTHREAD_RWLOCK_WRITER_NONRECURSIVE_INITIALIZER_NP;
static pthread_mutex_t list_lock = PTHREAD_MUTEX_INITIALIZER;
static struct database *opened;

void database_enter(void)
{
    pthread_rwlock_rdlock(&in_use);
}

bool database_try_enter(void)
{
    return pthread_rwlock_tryrdlock(&in_use) == 0;
}

void database_leave(void)
{
    pthread_rwlock_unlock(&in_use);
}

static void enlist(struct database *database)
{
    SCOPED_LOCK(&list_lock);
    database->next = opened;
    opened = database;
}

static void delist(const struct database *database)
{
    SCOPED_LOCK(&list_lock);
    struct database **link = &opened;
    while (*link && *link != database)
        link = &(*link)->next;
    if (*link)
        *link = database->next;
}

static void disconnect(struct database *database)
{
    for (sqlite3_stmt *each = NULL; database->connection && (each = sqlite3_next_stmt(database->connection, NULL));)
        sqlite3_finalize(each);
    sqlite3_close(database->connection);
    database->connection = NULL;
}

static void await_users(void)
{
    pthread_rwlock_wrlock(&in_use);
    for (struct database *each = opened; each; each = each->next)
        disconnect(each);
}

/* The child's copy of a lock would keep it held if the parent were killed. */
static void forget_users(void)
{
    for (struct database *each = opened; each; each = each->next) {
        close_fd(&each->lock);
        if (each->other_lock)
            close_fd(each->other_lock);
    }
    opened = NULL;
    in_use = (pthread_rwlock_t)PTHREAD_RWLOCK_WRITER_NONRECURSIVE_INITIALIZER_NP;
}

__attribute__((constructor)) static void guard_forks(void)
{
    pthread_atfork(await_users, database_leave, forget_users);
}

bool database_fail(const struct database *database, struct error *error)
{
    int code = sqlite3_errcode(database->connection);
    fail(error, ERROR_UNAVAILABLE, "cannot use %s %s: %s", database->title,
         sqlite3_db_filename(database->connection, "main"), sqlite3_errmsg(database->connection));
    return (code == SQLITE_FULL || code == SQLITE_IOERR) &&
           with_hint(error, "see that its disk is sound, and has room");
}

bool database_lock(const struct database *database, struct error *error)
{
    uint64_t deadline = clock_now() + LOCK_TIME;
    while (flock(database->lock, LOCK_EX | LOCK_NB) != 0) {
        if (errno != EWOULDBLOCK || clock_now() > deadline)
            return fail_errno(error, ERROR_UNAVAILABLE, "cannot lock %s", database->title);
        usleep(500);
    }
    return true;
}

void database_unlock(const struct database *database)
{
    flock(database->lock, LOCK_UN);
}

int64_t database_number(const struct database *database, const char *query)
{
    sqlite3_stmt *statement = NULL;
    bool found = sqlite3_prepare_v2(database->connection, query, -1, &statement, NULL) == SQLITE_OK &&
                 sqlite3_step(statement) == SQLITE_ROW;
    int64_t number = found ? sqlite3_column_int64(statement, 0) : -1;
    sqlite3_finalize(statement);
    return number;
}

static bool prepare(struct database *database, const struct database_format *format, struct error *error)
{
    sqlite3 *connection = database->connection;
    sqlite3_busy_timeout(connection, 2000);
    /* That checkpoint would be made outside our lock, and would have a short command wait for the disk. */
    sqlite3_db_config(connection, SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, 1, NULL);
    if (sqlite3_exec(connection, "PRAGMA synchronous = NORMAL", NULL, NULL, NULL))
        return database_fail(database, error);
    int64_t version = database_number(database, "PRAGMA user_version");
    if (version > format->version) {
        fail(error, ERROR_UNAVAILABLE, "%s %s is from a later version of Cloche", format->title,
             sqlite3_db_filename(connection, "main"));
        return with_hint(error, "use that version, or set CLOCHE_HOME to another folder");
    }
    if (version < 0 || version == format->version)
        return version > 0 || database_fail(database, error);
    SCOPED_BUFFER struct buffer script = {0};
    buffer_append_text(&script, "PRAGMA journal_mode = WAL; BEGIN IMMEDIATE;");
    for (; version < format->version; version++)
        buffer_append_text(&script, version ? format->upgrades[version - 1] : format->schema);
    buffer_format(&script, "PRAGMA user_version = %d; COMMIT;", format->version);
    return (!script.failed || fail_no_memory(error)) &&
           (!sqlite3_exec(connection, script.data, NULL, NULL, NULL) || database_fail(database, error));
}

static bool connect_with(struct database *database, const struct database_format *format, const char *settings,
                         struct error *error)
{
    const char *path = database->path.data;
    disconnect(database);
    if (sqlite3_open_v2(path, &database->connection, SQLITE_OPEN_READWRITE | SQLITE_OPEN_NOMUTEX, NULL) ||
        sqlite3_exec(database->connection, settings, NULL, NULL, NULL))
        return fail(error, ERROR_UNAVAILABLE, "cannot open %s %s", format->title, path);
    if (!database_lock(database, error))
        return false;
    bool is_ready = prepare(database, format, error);
    database_unlock(database);
    return is_ready;
}

bool database_reconnect(struct database *database, const struct database_format *format, struct error *error)
{
    /* The first connection makes the shared index anew. An exclusive one keeps its own in memory. */
    bool is_ready = connect_with(database, format, "", error) ||
                    (format->may_be_exclusive && sqlite3_errcode(database->connection) == SQLITE_IOERR &&
                     connect_with(database, format, "PRAGMA locking_mode = EXCLUSIVE", error));
    if (!is_ready)
        disconnect(database);
    return is_ready;
}

bool database_open(struct database *database, const struct database_format *format, struct error *error)
{
    *database = (struct database){.lock = -1, .title = format->title};
    SCOPED_BUFFER struct buffer home = {0};
    SCOPED_BUFFER struct buffer path = {0};
    if (!home_find(&home))
        return fail(error, ERROR_UNAVAILABLE, "there is no folder for %s: set CLOCHE_HOME", format->title);
    if (!home_make(home.data))
        return fail_errno(error, ERROR_UNAVAILABLE, "cannot make %s for %s", home.data, format->title);
    buffer_format(&path, "%s/%s.lock", home.data, format->name);
    database->lock = open(buffer_text(&path), O_RDWR | O_CREAT | O_CLOEXEC, 0600);
    if (database->lock < 0)
        return fail_errno(error, ERROR_UNAVAILABLE, "cannot open %s for %s", buffer_text(&path), format->title);
    enlist(database);
    buffer_truncate(&path, path.length - strlen("lock"));
    buffer_append_text(&path, "db");
    /* SQLite would make it readable by all. It is not opened for this, since closing it would drop SQLite's locks. */
    if (mknod(path.data, S_IFREG | 0600, 0) != 0 && errno != EEXIST)
        return fail_errno(error, ERROR_UNAVAILABLE, "cannot make %s %s", format->title, path.data);
    /* The whole path, since the program may change its folder before it connects again. */
    SCOPED_FREE char *whole = realpath(path.data, NULL);
    if (!whole)
        return fail_errno(error, ERROR_UNAVAILABLE, "cannot open %s %s", format->title, path.data);
    buffer_append_text(&database->path, whole);
    return (!database->path.failed || fail_no_memory(error)) && database_reconnect(database, format, error);
}

void database_close(struct database *database)
{
    disconnect(database);
    buffer_free(&database->path);
    delist(database);
    close_fd(&database->lock);
}

struct slice row_text(sqlite3_stmt *row, int column)
{
    const char *text = (const char *)sqlite3_column_text(row, column);
    return (struct slice){text ? text : "", (size_t)sqlite3_column_bytes(row, column)};
}

uint64_t row_number(sqlite3_stmt *row, int column)
{
    return (uint64_t)sqlite3_column_int64(row, column);
}
