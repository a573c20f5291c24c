#pragma once

#include "source/scan_order.h"

/* Drops one outer Markdown fence, if `text` is wholly inside one. The language is the word that follows its opening, or
 * else that of the code's #! line. */
struct outline outline_find(struct slice text);
