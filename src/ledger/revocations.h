/* ledger.revoked in Cloche's home: the tokens that have been revoked, but that ledger.db may not yet show as revoked.
 * Its room is taken in advance and it is written in place, so a token can be revoked on a full disk.
 *
 * Read it before the transaction's first statement, and change it only with the ledger's write lock. A reader then
 * finds every revocation in the one file or the other. */
#pragma once

#include "base/buffer.h"
#include "base/error.h"

struct revocations {
    int file;
    struct buffer ids; /* each followed by a "/", as in a token's line */
};

MUST_CHECK bool revocations_open(struct revocations *revocations, const char *home, struct error *error);
void revocations_close(struct revocations *revocations);
MUST_CHECK bool revocations_read(struct revocations *revocations, struct error *error);

/* Adds to `ids`, and says whether that has reached the disk too. Half of the room is for the operator alone. */
MUST_CHECK bool revocations_add(struct revocations *revocations, const char *id, bool is_by_operator);

/* Whether any id in a token's line is listed. */
bool revocations_cover(const struct revocations *revocations, struct slice line);

/* Once ledger.db has them all, on disk. */
void revocations_clear(struct revocations *revocations);
