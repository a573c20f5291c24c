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
    X(sandbox_stat) X(sandbox_make_folder) X(sandbox_move) X(sandbox_remove) X(sandbox_open_file) \
    X(sandbox_create_file) X(file_read) X(file_write) X(file_commit) X(file_free) X(sandbox_watch) X(watch_read) \
    X(watch_free) \
    X(sandbox_spawn) X(sandbox_processes) X(process_describe) X(process_write) X(process_read) X(process_resize) \
    X(process_close_stdin) X(process_kill) X(process_wait) \
    X(sandbox_changes) X(sandbox_diff) X(sandbox_apply) X(sandbox_discard) X(sandbox_pause) X(sandbox_resume) \
    X(sandbox_attach) X(sandbox_delete) \
    X(snapshot_free) X(sandbox_restart) X(sandbox_expose) X(sandbox_unexpose)
/* clang-format on */

struct library {
#define MEMBER(name) __typeof__(cloche_##name) *(name);
    LIBRARY_FUNCTIONS(MEMBER)
#undef MEMBER
};

/* Those before FREE answer with an envelope. typescript/src/binding.ts and python/binding/{call,files}.c keep this
 * order. */
enum operation {
    RUN,
    ATTACH,
    OPEN,
    LIVE_RUN,
    EXEC,
    WRITE_FILE,
    READ_FILE,
    LIST_FILES,
    FORK,
    SNAPSHOT,
    RESTORE,
    RESTART,
    CHANGES,
    DIFF,
    APPLY,
    DISCARD,
    PAUSE,
    RESUME,
    DELETE,
    CLOSE,
    EXPOSE,
    UNEXPOSE,
    SPAWN,
    PROCESSES,
    PROCESS,
    PROCESS_WRITE,
    PROCESS_READ,
    PROCESS_RESIZE,
    PROCESS_CLOSE_STDIN,
    PROCESS_KILL,
    PROCESS_WAIT,
    STAT,
    MAKE_FOLDER,
    MOVE,
    REMOVE,
    OPEN_FILE,
    CREATE_FILE,
    WATCH,
    FILE_READ,
    FILE_WRITE,
    FILE_COMMIT,
    WATCH_READ,
    FREE
};

/* Each operation takes those that its function does. */
struct operands {
    cloche_runtime *runtime;
    cloche_sandbox *sandbox;
    const cloche_snapshot *snapshot;
    const char *text; /* a request or a path */
    size_t length;
    const void *data; /* to write, or the path to move to */
    size_t data_length;
    cloche_sandbox **new_sandbox;
    cloche_snapshot **new_snapshot;
    uint64_t process;
    int64_t numbers[2]; /* its function's other numbers and switches */
    cloche_file *file;
    cloche_watch *watch;
    cloche_file **new_file;
    cloche_watch **new_watch;
};

static inline cloche_envelope *library_perform_on_files(const struct library *library, enum operation operation,
                                                        const struct operands *on, const cloche_control *control)
{
    switch (operation) {
    case WRITE_FILE:
        return library->sandbox_write_file(on->sandbox, on->text, on->data, on->data_length, control);
    case READ_FILE:
        return library->sandbox_read_file(on->sandbox, on->text, control);
    case LIST_FILES:
        return library->sandbox_list_files(on->sandbox, on->text, control);
    case STAT:
        return library->sandbox_stat(on->sandbox, on->text, on->numbers[0], control);
    case MAKE_FOLDER:
        return library->sandbox_make_folder(on->sandbox, on->text, control);
    case MOVE:
        return library->sandbox_move(on->sandbox, on->text, on->data, control);
    case REMOVE:
        return library->sandbox_remove(on->sandbox, on->text, control);
    case OPEN_FILE:
        return library->sandbox_open_file(on->sandbox, on->text, control, on->new_file);
    case CREATE_FILE:
        return library->sandbox_create_file(on->sandbox, on->text, control, on->new_file);
    case WATCH:
        return library->sandbox_watch(on->sandbox, on->text, on->numbers[0], control, on->new_watch);
    case FILE_READ:
        return library->file_read(on->file, control);
    case FILE_WRITE:
        return library->file_write(on->file, on->data, on->data_length, control);
    case FILE_COMMIT:
        return library->file_commit(on->file, control);
    case WATCH_READ:
        return library->watch_read(on->watch, (int)on->numbers[0], control);
    default:
        return NULL;
    }
}

static inline cloche_envelope *library_perform(const struct library *library, enum operation operation,
                                               const struct operands *on, const cloche_control *control)
{
    switch (operation) {
    case RUN:
        return library->run(on->runtime, on->text, on->length, control);
    case OPEN:
        return library->sandbox_open(on->runtime, on->text, on->length, control, on->new_sandbox);
    case LIVE_RUN:
        return library->sandbox_run(on->sandbox, on->text, on->length, control);
    case EXEC:
        return library->sandbox_exec(on->sandbox, on->text, on->length, control);
    case FORK:
        return library->sandbox_fork(on->sandbox, control, on->new_sandbox);
    case SNAPSHOT:
        return library->sandbox_snapshot(on->sandbox, control, on->new_snapshot);
    case RESTORE:
        return library->sandbox_restore(on->sandbox, on->snapshot, control);
    case RESTART:
        return library->sandbox_restart(on->sandbox, control);
    case ATTACH:
        return library->sandbox_attach(on->runtime, on->text, control, on->new_sandbox);
    case CHANGES:
        return library->sandbox_changes(on->sandbox, on->text, on->length, control);
    case DIFF:
        return library->sandbox_diff(on->sandbox, on->text, on->length, control);
    case APPLY:
        return library->sandbox_apply(on->sandbox, on->text, on->length, control);
    case DISCARD:
        return library->sandbox_discard(on->sandbox, on->text, on->length, control);
    case PAUSE:
        return library->sandbox_pause(on->sandbox);
    case RESUME:
        return library->sandbox_resume(on->sandbox);
    case DELETE:
        return library->sandbox_delete(on->sandbox);
    case CLOSE:
        return library->sandbox_close(on->sandbox);
    case SPAWN:
        return library->sandbox_spawn(on->sandbox, on->text, on->length, control, NULL);
    case PROCESSES:
        return library->sandbox_processes(on->sandbox);
    case PROCESS:
        return library->process_describe(on->sandbox, on->process);
    case PROCESS_WRITE:
        return library->process_write(on->sandbox, on->process, on->data, on->data_length, control);
    case PROCESS_READ:
        return library->process_read(on->sandbox, on->process, &(uint64_t){(uint64_t)on->numbers[0]}, on->numbers[1],
                                     control, NULL);
    case PROCESS_RESIZE:
        return library->process_resize(on->sandbox, on->process, (unsigned)on->numbers[0], (unsigned)on->numbers[1]);
    case PROCESS_CLOSE_STDIN:
        return library->process_close_stdin(on->sandbox, on->process);
    case PROCESS_KILL:
        return library->process_kill(on->sandbox, on->process, (int)on->numbers[0]);
    case PROCESS_WAIT:
        return library->process_wait(on->sandbox, on->process, on->numbers[0], control);
    case EXPOSE:
        return library->sandbox_expose(on->sandbox, on->text, on->length, control);
    case UNEXPOSE:
        return library->sandbox_unexpose(on->sandbox, on->text, on->length);
    default:
        return library_perform_on_files(library, operation, on, control);
    }
}
