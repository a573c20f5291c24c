/* Looks at one path beneath a folder, and makes it like the same path beneath another. No link is followed. */
#pragma once

#include "base/buffer.h"
#include "workspace/table.h"

/* Sets `status`, whose mode is 0 unless there is a file, a folder or a link. Returns false, with errno, if it cannot
 * tell. */
MUST_CHECK bool mirror_look(int top, struct slice path, struct stat *status);

/* Root's sandboxes act as the owner of `top`. Whether that user could read the path, or with `would_write` replace it.
 * For anyone else the kernel decides. */
bool mirror_is_open(int top, struct slice path, bool would_write);

/* As stamp_to_keep(). */
uint64_t mirror_stamp(int top, struct slice path);

/* These set errno on failure. */
MUST_CHECK int mirror_open(int top, struct slice path);
MUST_CHECK bool mirror_read(int top, struct slice path, uint64_t most, struct buffer *contents);

/* Whether the two have the same kind, mode and contents. Any two folders are alike. */
bool mirror_is_alike(int one, const struct stat *first, int other, const struct stat *second, struct slice path);

/* Copies it, with the folders on the way to it, its mode, its time and its holes. A folder is copied empty. */
MUST_CHECK bool mirror_add(int from, int to, struct slice path);

/* Removes it, with all that it holds. */
MUST_CHECK bool mirror_remove(int top, struct slice path);
