/* Puts what a guest has made into a folder of the host's. No link is followed on the way, and a file or a link is made
 * beside its place and then takes it, so a reader finds the old or the new. Each function sets errno on failure. */
#pragma once

#include <sys/stat.h>

#include "base/buffer.h"

struct replacement {
    int folder; /* that holds the place */
    int file;
    bool has_draft;
    char draft[48]; /* its name */
    struct buffer name;
};

#define SCOPED_REPLACEMENT __attribute__((cleanup(replacement_close))) struct replacement

/* Drafts are named after `id`, so that a second try clears what a first one has left. With NULL it is random. */
struct replacement replacement_make(const char *id);

/* Goes to the place at `path` beneath `top`. With `makes_way`, it makes the folders that are missing. */
MUST_CHECK bool replacement_open(struct replacement *replacement, int top, struct slice path, bool makes_way);

/* These begin a draft. It gets the owner of a file that it will replace, or else that of its folder. */
MUST_CHECK bool replacement_draft_file(struct replacement *replacement, mode_t mode);
MUST_CHECK bool replacement_draft_link(struct replacement *replacement, struct slice target);

/* Puts any draft in its place. `flags` are those of renameat2(). */
MUST_CHECK bool replacement_commit(struct replacement *replacement, unsigned flags);

/* These succeed if the place is so already. */
MUST_CHECK bool replacement_make_folder(struct replacement *replacement, mode_t mode);
MUST_CHECK bool replacement_remove(struct replacement *replacement);

/* Removes a draft that has not been committed. It can be opened again. */
void replacement_close(struct replacement *replacement);

/* All of that, for a private file of Cloche's own. With `is_durable` it is on the disk when this returns. */
MUST_CHECK bool replacement_write(int top, const char *path, struct slice contents, bool is_durable);
