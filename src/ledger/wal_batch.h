/* SQLite appends each page to its write-ahead log with two system calls. This makes one of all those of a commit. */
#pragma once

#include <sqlite3.h>

#include "base/buffer.h"

struct wal_batch {
    sqlite3_io_methods methods; /* stand in for the log file's own, which is how they find the batch */
    const sqlite3_io_methods *own_methods;
    sqlite3_file *file;
    struct buffer held;
    sqlite3_int64 offset; /* of what is held */
    bool has_header;      /* a frame's page comes next */
    bool is_last_frame;
};

/* Put these around a COMMIT, and nothing else. By the time that it succeeds, all has been written. */
void wal_batch_begin(struct wal_batch *batch, sqlite3 *connection);
void wal_batch_end(struct wal_batch *batch);
