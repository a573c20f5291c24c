/* What the worker does for the supervisor while a live sandbox is paused. */
#pragma once

#include <sys/queue.h>

#include "engine/wasm/worker/files.h"
#include "wire/init.h"

/* The file operations that are under way. It starts zeroed, and lasts as long as the sandbox. */
struct file_operations {
    struct guest_files files;
    LIST_HEAD(, file_operation) all;
};

/* False if the worker must exit. */
MUST_CHECK bool control_run(struct wasi *wasi, struct file_operations *operations, const struct control *control);

/* For when the sandbox ends, and its nodes and its handles with it. */
void file_operations_free(struct file_operations *operations);
