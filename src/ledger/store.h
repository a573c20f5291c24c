/* The run log's database, runs.db in Cloche's home. Any number of processes may have it open. */
#pragma once

#include "base/buffer.h"
#include "ledger/database.h"

#define STORE_VERSION 1

/* The columns of `runs`, in the order that rows are written and read. */
#define STORE_COLUMNS                                                                                                  \
    "started_ms, duration_ns, cpu_ns, ram_used, fuel_consumed, retries, run_id, parent_id, task_name, source, "        \
    "language, engine, error_type, message, host_requests, denials"
#define STORE_NUMBER_COUNT 6
#define STORE_TEXT_COUNT 10

struct store {
    struct database database;
    sqlite3_stmt *insert;
    int wal_pages;
};

/* Makes the database if need be. Close it either way. */
MUST_CHECK bool store_open(struct store *store, struct error *error);
void store_close(struct store *store);

/* Writes rows in one transaction: for each, the numbers and then the texts, as fields. UINT64_MAX and empty text
 * are NULL. The oldest rows go when the log is full. */
MUST_CHECK bool store_append(struct store *store, struct slice rows, struct error *error);
