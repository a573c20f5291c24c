/* One question to cloche-passkey, which is started for it and then killed. */
#pragma once

#include "base/error.h"
#include "wire/frame.h"

/* `question` is a whole frame. `answer` is the helper's, unchecked, and lies in `storage`. Any failure is
 * `unavailable`, so that none is taken for a verdict. */
MUST_CHECK bool fido_call(const struct buffer *question, struct buffer *storage, struct frame *answer,
                          struct error *error);
