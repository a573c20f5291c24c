/* The heads of the chains of receipts.
 *
 * A receipt names the one before it, so it can be signed outside the transaction only if that one is known. A chain's
 * tip is this process's prediction: the last receipt that it has queued. The table decides. A receipt that was signed
 * for the wrong head, since another process has written or a commit has failed, is signed again. */
#pragma once

#include <pthread.h>

#include "base/digest.h"

#define MAX_CHAIN_TIPS 64

struct ledger;

struct chain_link {
    uint64_t sequence;  /* 0 for none */
    struct digest head; /* of the receipt's statement */
};

/* Each is for inside a transaction. chain_advance() writes `next` only if the head is `last`, and says whether. */
struct chain_link chain_read(struct ledger *ledger, struct slice name);
void chain_write(struct ledger *ledger, struct slice name, const struct chain_link *link);
MUST_CHECK bool chain_advance(struct ledger *ledger, struct slice name, const struct chain_link *last,
                              const struct chain_link *next);

struct chain_tip {
    char name[32];
    struct chain_link predicted; /* none if it is not known */
    struct chain_link committed; /* the latest since `unsettled` was 0 */
    size_t unsettled;
};

struct chain_tips {
    pthread_mutex_t lock;
    pthread_cond_t drained;
    size_t next_to_reuse;
    struct chain_tip all[MAX_CHAIN_TIPS];
};

#define CHAIN_TIPS_INITIALIZER {PTHREAD_MUTEX_INITIALIZER, PTHREAD_COND_INITIALIZER}

/* Sets `predicted`, perhaps to none. After a wrong prediction it first waits for the chain's receipts that are on
 * their way. Queue the receipt before unlocking, and settle it afterwards. The tip is NULL if all are in use, which
 * the other two accept. */
struct chain_tip *chain_tip_lock(struct chain_tips *tips, struct slice name, struct chain_link *predicted);

/* `queued` is none if nothing was predicted. */
void chain_tip_unlock(struct chain_tips *tips, struct chain_tip *tip, const struct chain_link *queued);

/* `committed` is NULL if the receipt was not. */
void chain_tip_settle(struct chain_tips *tips, struct chain_tip *tip, const struct chain_link *committed,
                      bool was_predicted);
