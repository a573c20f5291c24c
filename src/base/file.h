/* Bounded reads and whole writes of the caller's files. */
#pragma once

#include <sys/types.h>

#include "base/buffer.h"
#include "base/error.h"

/* Appends what `fd` holds. More than `limit` bytes is an invalid request, found without reading on.
 * `name` is for messages; `cancel` is as in struct wait. */
MUST_CHECK bool file_read_from(int fd, const char *name, uint64_t limit, int cancel, struct buffer *out,
                               struct error *error);
MUST_CHECK bool file_read(const char *path, uint64_t limit, int cancel, struct buffer *out, struct error *error);

/* Opens a file for reading, without waiting if it is a pipe that has no writer yet. Returns -1 on failure. */
MUST_CHECK int file_open(const char *path, struct error *error);

/* openat2() that cannot leave `folder`. `resolve` adds to that. Returns -1 and sets errno on failure. */
MUST_CHECK int open_beneath(int folder, const char *path, int flags, uint64_t resolve);

/* Sets errno on failure. */
MUST_CHECK bool file_write_all(int fd, struct slice bytes);

/* Writes one of the kernel's settings, at `name` from the folder `at`. Sets errno on failure. */
MUST_CHECK bool file_set(int at, const char *name, const char *text);

/* Copies all of a file to an empty one, with its holes. Sets errno on failure, as does the next. */
MUST_CHECK bool file_copy(int from, int to);

/* Gives a file those permissions too, even by a descriptor that is only a path. */
MUST_CHECK bool file_add_mode(int file, mode_t permissions);

/* Sets `path` to where an open descriptor is, by the kernel's word. */
MUST_CHECK bool path_of_descriptor(int fd, struct buffer *path);
