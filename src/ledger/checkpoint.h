/* Checkpoints: copying the ledger's write-ahead log into the database, which syncs both files.
 *
 * Usually the writer that fills the log does it, with the lock held. A busy ledger would spend much of its time so.
 * Its log may grow longer, a thread copies most of that while writers go on, and a writer copies only the rest. */
#pragma once

#include <pthread.h>
#include <stdatomic.h>

#include "ledger/database.h"

struct checkpointer {
    uint64_t busy_until; /* a log that fills again before this belongs to a busy ledger */
    int stuck_at;        /* the log's pages when a reader kept a checkpoint from finishing, or 0 */
    bool has_grown;
    bool has_thread;
    atomic_bool is_thread_done;
    pthread_t thread;
    const char *path;
};

/* After each commit, with the database's lock still held. `pages` is the log's length. */
void checkpointer_note_commit(struct checkpointer *checkpointer, const struct database *database, int pages,
                              bool may_grow);

/* Before the database is closed. It empties a log that has grown, which the next process would have to read. */
void checkpointer_close(struct checkpointer *checkpointer, const struct database *database);
