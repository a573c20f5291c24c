/* A guest keeps none of its template's descriptors, so it makes its own in place of those of Deno's event loop. */
#pragma once

#include "base/error.h"

/* Notes what each descriptor is. It fails on any that a guest could not make for itself, such as an open file. */
MUST_CHECK bool descriptors_note(struct error *error);

/* In a guest that has only its five: makes each of the others anew, under the same number. */
MUST_CHECK bool descriptors_remake(struct error *error);
