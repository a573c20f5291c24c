/* What the source's imports say of the engine that it needs. */
#pragma once

#include "source/scan_order.h"

/* Whether there is such a file beside the code, whose text it appends, or such a module in a mount. */
typedef bool needs_asker(void *context, enum frame_type question, struct slice name, struct buffer *text);

/* It follows imports into the order's files, and into the modules beside the code. */
struct needs needs_of_python(const struct scan_order *order, needs_asker *ask, void *context);
struct needs needs_of_javascript(struct slice text);
