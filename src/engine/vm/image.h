/* Where the vm engine's files are, in Cloche's cache:
 *
 *   vm/v1/debian/SHA256           a pinned package
 *   vm/v1/images/STAMP/           kernel, initrd and root, made by builder/ for the build of Cloche with that stamp
 *   vm/v1/snapshots/KEY/          memory, state and any packages: see snapshots.h
 *   vm/v1/work/                   those being made */
#pragma once

#include "base/buffer.h"
#include "base/error.h"

struct image {
    struct buffer store;
    struct buffer folder;
    struct buffer launcher;
    struct buffer qemu; /* with no link in it */
};

/* Finds where the image is to be, and QEMU. `libexec` is libexec/cloche. Free the image either way. */
MUST_CHECK bool image_locate(struct image *image, const char *libexec, struct error *error);
MUST_CHECK bool image_is_built(const struct image *image, struct error *error);
void image_free(struct image *image);

/* Sets `path` to the folder of all the images, and `own` to the name there of this build's. */
MUST_CHECK bool images_find(const char *libexec, struct buffer *path, struct buffer *own);

/* Runs builder/ with these arguments, showing its progress on `progress` unless that is -1. */
MUST_CHECK bool image_run_builder(const char *libexec, const char *const words[3], int progress, int cancel,
                                  struct error *error);
