/* Frees what has not been used for a time: kept changes, paused sandboxes and sets of packages. Receipts are archived.
 */
#pragma once

#include "supervisor/supervisor.h"

struct pruning {
    uint64_t age;
    bool only_tells;
    int cancel;
    /* Once for each thing that goes, and once for all the receipts. */
    void (*tell)(void *context, const char *what);
    void *context;
};

MUST_CHECK bool prune(struct supervisor *supervisor, const struct pruning *pruning, struct error *error);
