/* A wasm guest's files, for the operations in wire/files. A path is followed as the guest would follow it, into mounts
 * too. Each int is an errno of the host's, or 0. */
#pragma once

#include "engine/wasm/worker/wasi.h"
#include "wire/files/system.h"

struct guest_files {
    struct file_system system;
    struct wasi *wasi;
    struct buffer target; /* of the last link that was looked at in a mount */
};

struct guest_files guest_files_make(struct wasi *wasi);
void guest_files_free(struct guest_files *files);

/* Writes one of a request's files, under /sandbox. It may hide a file of a mount, but never changes one. */
MUST_CHECK int files_place(struct wasi *wasi, struct slice name, struct slice contents);

int files_host_errno(enum wasi_errno status);
