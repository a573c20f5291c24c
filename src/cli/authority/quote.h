/* Another's text, shown so that it cannot pass for Cloche's own: every row of the screen that it takes starts with a
 * margin. */
#pragma once

#include "base/buffer.h"
#include "model/language.h"

void quote_text(struct buffer *out, struct slice text);

/* With line numbers, and lines that end where they do for `language`. Returns how many there are. */
size_t quote_source(struct buffer *out, struct slice text, enum language language);
