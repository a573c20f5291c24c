/* Whole files and listings of a live sandbox, for the supervisor. A path is followed as the guest would follow it,
 * into mounts too. Each function returns 0 or an errno of the host's. */
#pragma once

#include "engine/wasm/worker/wasi.h"

/* `*contents` is borrowed from the tree, or from `storage`. */
MUST_CHECK int files_read(struct wasi *wasi, struct slice path, struct buffer *storage, struct slice *contents);

/* Makes the folders on the way. A scratch file is left as it was if the new contents do not fit. */
MUST_CHECK int files_write(struct wasi *wasi, struct slice path, struct slice contents);

/* The same for one of a request's files, under /sandbox. It may hide a file of a mount, but never changes one. */
MUST_CHECK int files_place(struct wasi *wasi, struct slice name, struct slice contents);

/* Appends the answer to CONTROL_LIST. */
MUST_CHECK int files_list(struct wasi *wasi, struct slice path, struct buffer *listing);

int files_host_errno(enum wasi_errno status);
