/* The files that a native guest leaves in its working folder. No link is followed, and nothing but a regular file is
 * read. */
#pragma once

#include <time.h>

#include "wire/delivery.h"
#include "wire/init.h"

/* What was there before the code ran. A zeroed struct stands for an empty folder. */
struct working_files {
    struct timespec output_mark; /* in a live sandbox: what changed in output/ before this is an earlier call's */
    struct buffer given;         /* how to know the other files again */
};

/* Before a later call of a live sandbox: what is now in output/ is not to be sent again. */
void working_files_mark_output(struct working_files *before, int folder);

/* What is now outside output/ is not to be sent, unless it changes. */
void working_files_mark_given(struct working_files *before, int folder);

/* Sends what the launch's `returns` asks for. False as from delivery_send(). */
MUST_CHECK bool working_files_send(const struct working_files *before, int folder, const struct launch *launch,
                                   struct channel *link);

struct file_search {
    const struct working_files *before;
    struct delivery *delivery;
    int root; /* that the names are relative to */
};

/* What is new in output/, for a sender that must not wait. It starts zeroed, and must not move. */
struct output_files {
    struct delivery delivery;
    struct file_search search;
};

/* These are as delivery_choose() and delivery_put_next(). */
MUST_CHECK bool output_files_find(struct output_files *files, const struct working_files *before, int folder,
                                  uint64_t disk);
bool output_files_put_next(struct output_files *files, struct buffer *out);
void output_files_free(struct output_files *files);
