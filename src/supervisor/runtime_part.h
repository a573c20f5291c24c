/* One file or folder of a runtime. Hashing a runtime reads about 100 MB, so a part's digest is kept in the ledger
 * under its identity: the device, inode, size and times of each file. */
#pragma once

#include "base/digest.h"
#include "ledger/ledger.h"

/* Its path is the three pieces joined. */
struct part {
    const char *name;
    const char *path[3];
    bool skips_bytecode; /* which any Python that is used may add */
};

/* Sets `*is_young` if a file changed so lately that it could change again and keep its identity. */
MUST_CHECK bool part_identify(const struct part *part, struct digest *identity, bool *is_young, struct error *error);

MUST_CHECK bool part_digest(struct ledger *ledger, const struct part *part, struct digest *digest, struct error *error);
