/* Removing and moving a file, or a folder with all that it holds, one small step at a time. No link is followed, and no
 * mount is entered. Each function returns an errno or 0, and EINPROGRESS asks for another call. */
#pragma once

#include "wire/files/system.h"

/* Of the folders that a move has to copy. */
#define MAX_COPY_DEPTH 128

/* A path that a walk lengthens and shortens. */
struct walk_path {
    struct buffer text;
    size_t given;
};

/* A zeroed struct has not begun. */
struct removal {
    struct walk_path path;
    struct open_file *folder;
    uint64_t lifted;
};

struct move {
    enum {
        MOVE_NEW,
        MOVE_COPYING, /* to a temporary name beside the destination */
        MOVE_REMOVING,
    } stage;
    struct walk_path from;
    struct walk_path to;
    struct open_file *folders[MAX_COPY_DEPTH];
    size_t depth;
    struct open_file *source;
    struct open_file *target;
    uint64_t offset;
    uint64_t room;
    struct removal removal; /* of the original or, after a failure, of the copy */
    int failure;
};

/* `tag` makes temporary names. */
MUST_CHECK int removal_step(struct file_system *system, struct removal *removal, struct slice path, uint64_t tag);
void removal_free(struct file_system *system, struct removal *removal);

MUST_CHECK int move_step(struct file_system *system, struct move *move, struct slice from, struct slice to,
                         uint64_t tag);

/* Gives up a move, unless its copy is in place already. */
MUST_CHECK int move_abort(struct file_system *system, struct move *move, uint64_t tag);
void move_free(struct file_system *system, struct move *move);
