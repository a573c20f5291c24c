/* The files that Rust source reaches, as far as one pass over its words can tell. This is no parser: the compiler is
 * shown what it finds, so a wrong guess costs a compile error, never a grant. */
#pragma once

#include "base/buffer.h"
#include "base/error.h"

/* Appends the file at `path`, which ends in a NUL. One that is missing or may not be read is a task error. */
typedef bool rust_file_reader(void *context, struct slice path, struct buffer *text, struct error *error);

/* Writes `sources` as fields: a name and contents for each file, the crate's root first. */
MUST_CHECK bool rust_modules_gather(struct slice name, struct slice text, rust_file_reader *read, void *context,
                                    struct buffer *sources, struct error *error);
