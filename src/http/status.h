/* Statuses. This takes only their numbers and names from llhttp's header, and links none of its code. */
#pragma once

#include <llhttp.h>

#include "base/buffer.h"

/* Appends "HTTP/1.1 404 Not Found" and a line end. */
void message_write_status(struct buffer *out, int status);
