/* Group commit: changes that threads submit at about the same time share one transaction. There is no thread for it.
 * One of those that wait, the leader, writes and commits for all, in the order that they were queued. */
#pragma once

#include <pthread.h>

#include "base/error.h"

struct ledger;

struct submission {
    /* Runs inside a transaction, on any thread, and returns whether to keep what it has written. It runs again if
     * another's failure undoes that transaction, so it may change nothing outside the ledger that it cannot redo. */
    bool (*write)(struct ledger *ledger, void *context, struct error *error);
    void *context;
    bool is_durable;
    size_t size; /* roughly the bytes that it writes, if those may be many */

    enum submission_state {
        SUBMISSION_QUEUED,
        SUBMISSION_READY,
        SUBMISSION_TAKEN,
        SUBMISSION_SETTLED
    } state;
    enum submission_result {
        SUBMISSION_UNDONE,
        SUBMISSION_REFUSED,
        SUBMISSION_KEPT
    } result;
    struct error *error;
    struct submission *next;
};

struct commit_queue {
    pthread_mutex_t lock;
    /* Successive groups wait on these in turn, so that a commit wakes its own members and only one of the next. */
    pthread_cond_t settled[2];
    unsigned turn; /* that of the next group */
    bool has_leader;
    struct submission *first;
    struct submission *last;

    pthread_t submitter; /* of the latest submission */
    uint64_t submitted_at;
    uint64_t busy_until; /* moves on when a submission comes soon after another thread's */
};

#define COMMIT_QUEUE_INITIALIZER                                                                                       \
    {                                                                                                                  \
        PTHREAD_MUTEX_INITIALIZER,                                                                                     \
        {                                                                                                              \
            PTHREAD_COND_INITIALIZER, PTHREAD_COND_INITIALIZER                                                         \
        }                                                                                                              \
    }

/* Takes a place in the order. What is queued later waits for it, so only compute until group_commit_await(). */
void group_commit_enqueue(struct ledger *ledger, struct submission *submission);

/* Returns as ledger_end() would for a transaction of its own, and only once that has ended. */
MUST_CHECK bool group_commit_await(struct ledger *ledger, struct submission *submission, struct error *error);

/* Both at once. */
MUST_CHECK bool group_commit(struct ledger *ledger, struct submission *submission, struct error *error);
