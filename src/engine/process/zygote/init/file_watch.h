/* Changes to a file, or to what a folder holds, by inotify. */
#pragma once

#include "engine/process/zygote/init/space.h"

struct file_watch;

/* NULL with errno on failure. */
MUST_CHECK struct file_watch *file_watch_make(const struct space *space, struct slice path, bool is_recursive);
void file_watch_free(struct file_watch *watch);

/* Readable when file_watch_read() is due. */
int file_watch_fd(const struct file_watch *watch);

/* Each does a bounded share, and returns EINPROGRESS if there is more. The first sets the watch on what is there now,
 * and returns any other errno if it cannot. The second appends a FRAME_FILE_EVENT for each change, and returns ENOENT
 * once what is watched has gone. */
MUST_CHECK int file_watch_begin(struct file_watch *watch);
MUST_CHECK int file_watch_read(struct file_watch *watch, struct buffer *out);

/* Takes what the kernel has queued: for a later read, or to throw away. */
void file_watch_keep(struct file_watch *watch);
void file_watch_discard(struct file_watch *watch);
