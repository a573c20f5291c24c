/* Java reads no PEM, so it is given the same certificates in its own format, JKS. */
#pragma once

#include "base/buffer.h"

void key_store_write(struct buffer *out, struct slice certificates);
