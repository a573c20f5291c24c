/* What `pure` means for a request. The rules inside the sandbox are the runners'. */
#pragma once

#include "model/request/request.h"

#define PURE_HINT "it gets data as input, and gives it as its result"

MUST_CHECK bool purity_check_imports(yyjson_val *names, struct error *error);

/* Refuses the grants that a pure request asks for, and drops those that it has only inherited. */
MUST_CHECK bool purity_apply(struct request *request, struct error *error);

MUST_CHECK bool purity_check_language(const struct request *request, enum language language, struct error *error);
