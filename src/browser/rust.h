/* Rust, which a supervisor elsewhere compiles. */
#pragma once

#include "browser/calls.h"

/* Gives the page the body of POST /v1/compile, which has the sources and nothing else of the request. */
void page_rust_ask(const struct spec *spec);
/* Makes the module in the inbox the plan's source, or else the error there the outcome's. */
MUST_CHECK bool page_rust_take(enum answer answer, struct spec *spec, struct failure *failure);
