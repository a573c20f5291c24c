/* What a guest's file system holds at the start, and what is taken from it at the end. */
#pragma once

#include "base/error.h"
#include "engine/wasm/worker/tree.h"
#include "wire/channel.h"
#include "wire/init.h"

/* Outside a live sandbox, a tree counts calls only to tell whose work a file is. */
enum author {
    AUTHOR_CALLER,
    AUTHOR_CODE,
    AUTHOR_TASK,
};

/* Builds /dev, and the files of `pack`, which tools/pack.py writes. The pack is borrowed. */
MUST_CHECK bool scratch_build_system(struct tree *system, struct slice pack, struct error *error);

/* Adds the files of another pack, but none whose path is taken. False if the pack is damaged. */
MUST_CHECK bool scratch_add_pack(struct tree *system, struct slice pack);

/* Builds a run's tree: `system`, and an empty /sandbox and /tmp. */
MUST_CHECK bool scratch_open(struct tree *tree, const struct tree *system);

/* Copies the fields of `files` into /sandbox. */
MUST_CHECK bool scratch_fill(struct tree *tree, struct slice files);

/* Makes a folder at each path in `mounts`, which stands for the mount of that number. */
MUST_CHECK bool scratch_mount(struct tree *tree, struct slice mounts);

/* Adds the other names of the working folder, once the mounts are in their places. */
MUST_CHECK bool scratch_add_aliases(struct tree *tree, const struct tree *system);

/* In a sandbox that is not live: what is there now was given, and what follows is the code's. */
void scratch_mark_given(struct tree *tree, enum returns returns);

/* Sends the regular files that `returns` asks for, following no link. From a live sandbox's output/, that is only those
 * which the present call made or changed. False as from delivery_send(). */
MUST_CHECK bool scratch_send_files(const struct tree *tree, bool is_live, enum returns returns,
                                   struct channel *channel);

/* The node at a fixed path, such as "/tmp". */
struct node *scratch_node(const struct tree *tree, const char *path);
