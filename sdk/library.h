/* What both SDKs' bindings use of libcloche. They load it by path, since that depends on how they were installed. */
#pragma once

#include "cloche.h"

/* clang-format off */
#define LIBRARY_FUNCTIONS(X) \
    X(runtime_new) X(runtime_free) X(run) X(call_return) X(call_fail) \
    X(policy_new) X(policy_load) X(policy_add_tool) X(policy_on_approval) X(policy_error) X(policy_free) \
    X(control_new) X(control_set_policy) X(control_on_output) X(control_cancel) X(control_free) \
    X(envelope_json) X(envelope_error_type) X(envelope_data) X(envelope_free) \
    X(sandbox_open) X(sandbox_id) X(sandbox_run) X(sandbox_exec) X(sandbox_write_file) X(sandbox_read_file) \
    X(sandbox_list_files) X(sandbox_fork) X(sandbox_snapshot) X(sandbox_restore) X(sandbox_close) X(sandbox_free) \
    X(snapshot_free)
/* clang-format on */

struct library {
#define MEMBER(name) __typeof__(cloche_##name) *(name);
    LIBRARY_FUNCTIONS(MEMBER)
#undef MEMBER
};

/* Those before FREE answer with an envelope. typescript/src/binding.ts and python/binding/call.c keep this order. */
enum operation {
    RUN,
    OPEN,
    LIVE_RUN,
    EXEC,
    WRITE_FILE,
    READ_FILE,
    LIST_FILES,
    FORK,
    SNAPSHOT,
    RESTORE,
    CLOSE,
    FREE
};
