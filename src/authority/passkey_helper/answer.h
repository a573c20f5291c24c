/* Reading a new credential's key and checking a signature, by libfido2. */
#pragma once

#include "base/error.h"
#include "wire/frame.h"

/* Loads libfido2, and all that it would later read from files. */
MUST_CHECK bool answer_prepare(struct error *error);

/* Appends a yes or a no, with the digest of the question. */
void answer_write(struct buffer *out, struct frame question);
