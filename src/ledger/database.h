/* An SQLite file in Cloche's home, in WAL mode, that many processes share.
 *
 * Writers take turns by a lock of our own, since SQLite before 3.51.3 can corrupt such a database when one connection
 * writes while another checkpoints. checkpoint.c has the one checkpoint that is safe without the lock. */
#pragma once

#include "base/buffer.h"
#include "base/error.h"

/* Only the files that call SQLite include its header: a browser's build has none. */
typedef struct sqlite3_stmt sqlite3_stmt;

struct database {
    struct sqlite3 *connection; /* a fork() closes it, and all its statements */
    int lock;
    int *other_lock;   /* if set, a child of fork() closes this descriptor too */
    const char *title; /* for messages */
    struct buffer path;
    struct database *next; /* of those that this process has open */
};

struct database_format {
    const char *name; /* of NAME.db and NAME.lock */
    const char *title;
    int version;
    const char *schema;          /* of version 1 */
    const char *const *upgrades; /* to each later version in turn */
    bool may_be_exclusive;       /* if the disk has no room for the index of the log that connections share */
};

/* Makes or upgrades it if need be, and refuses one of a later version. Close it either way. */
MUST_CHECK bool database_open(struct database *database, const struct database_format *format, struct error *error);

/* Connects again to the same file, once `connection` is NULL. */
MUST_CHECK bool database_reconnect(struct database *database, const struct database_format *format,
                                   struct error *error);

/* It finalises every statement. */
void database_close(struct database *database);

MUST_CHECK bool database_lock(const struct database *database, struct error *error);
void database_unlock(const struct database *database);

/* SQLite keeps its mutexes, and its account of each file's locks, for the whole process. A child of fork() would find
 * the first held for ever, and take the second for its own, so that another process could remove the write-ahead log
 * from under it. So fork() waits while any thread is between these two, and then closes every connection. */
void database_enter(void);
void database_leave(void);

/* False while a fork() waits. It is for a thread that another may wait for from between those two. */
MUST_CHECK bool database_try_enter(void);

/* Sets the error from SQLite's last, and returns false. */
bool database_fail(const struct database *database, struct error *error);

/* The first column of the first row, or -1. */
int64_t database_number(const struct database *database, const char *query);

struct slice row_text(sqlite3_stmt *row, int column);
uint64_t row_number(sqlite3_stmt *row, int column);
