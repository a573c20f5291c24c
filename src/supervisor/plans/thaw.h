/* From a plan's subject and the store back to a request, and to nothing but that request. */
#pragma once

#include "model/request/request.h"

struct thawed {
    yyjson_doc *subject;
    yyjson_doc *imports;
    struct buffer runtime;
    struct buffer task_defaults;
    struct plan_parts parts;
    struct buffer request;
};

#define SCOPED_THAWED __attribute__((cleanup(thawed_free)))

/* Checks all that is stored against its digest. `caller` is the local request that was frozen, which alone knows where
 * its Python is, or NULL. `thawed` starts zeroed, and must not move. */
MUST_CHECK bool plan_thaw(struct thawed *thawed, struct slice subject, const struct request *caller, int cancel,
                          struct error *error);
void thawed_free(struct thawed *thawed);
