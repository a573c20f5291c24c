/* Tasks: functions of the user's file that each run in a sandbox of their own, which starts from the state of the
 * top level. */
#pragma once

#include "supervisor/job.h"

/* The tasks that the top level has declared, and its state. It never changes, and is shared by counting. */
struct task_table {
    atomic_int references;
    struct run *run;
    yyjson_doc *document;
    yyjson_doc *defaults; /* from capsule.toml */
    struct buffer state;
    uint64_t number; /* among those of this attempt of the top level, from 1 */
};

/* Takes a FRAME_TASKS, and the state that came before it. */
MUST_CHECK bool task_table_declare(struct job *job, struct slice payload, struct buffer *state, struct error *error);
void task_table_release(struct task_table *table);

struct task_call;

/* A call is made and ended on its caller's thread. It may be run on another, if it has been set apart.
 * The deadline in its `wait` is on run_now(). */
MUST_CHECK struct task_call *task_call_make(struct job *caller);
void task_call_set_apart(struct task_call *task, bool is_apart);
void task_call_run(struct task_call *task, struct host_call *call);
void task_call_end(struct task_call *task, struct host_call *call);

/* Runs the task that is the run's entry, once the top level's sandbox has gone, and makes its outcome the run's. */
void task_delegate(struct job *job, struct slice payload, uint64_t begun);
