/* What a guest's file system holds at the start, and what is taken from it at the end. */
#pragma once

#include "base/error.h"
#include "engine/wasm/worker/tree.h"
#include "wire/channel.h"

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

/* Sends each regular file beneath /sandbox/output that the present call made or changed, following no link. False if
 * there is more than may be sent. */
MUST_CHECK bool scratch_send_output(const struct tree *tree, struct channel *channel);

/* The node at a fixed path, such as "/tmp". */
struct node *scratch_node(const struct tree *tree, const char *path);
