/* The first and the last frame of a sandbox's life, written and read in one place. */
#pragma once

#include "wire/frame.h"
#include "wire/tape.h"

/* Paths that lead to the working folder unless something is mounted there: a folder of the root, and a link in it. */
#define WORKING_FOLDER_ALIASES {{"home", "user"}, {"mnt", "data"}}

/* In a sandbox that `has_home`, the working folder is really here, and /sandbox is the link. */
#define HOME_FOLDER "/home/user"

/* Which files come back. Recordings hold these numbers. */
enum returns {
    RETURNS_OUTPUT,       /* those in output/ */
    RETURNS_CHANGES,      /* and the others that the code has made or changed, a task's top level included */
    RETURNS_TASK_CHANGES, /* the same, but not what a task's top level did */
};

/* FRAME_START. The lists are series of fields: a name and contents for each file, NAME=value for each variable. */
struct launch {
    uint64_t timeout; /* NEVER if the supervisor keeps it, and will send FRAME_TIME_UP */
    uint64_t cpu;
    uint64_t fuel;     /* 0 for no cap */
    uint64_t hot_fuel; /* if not 0, the init sends FRAME_HOT once that much is burnt, unless the code has slept long */
    uint64_t ram;
    uint64_t disk;
    uint64_t max_processes;
    uint64_t rerun_time; /* if not 0, the top level runs again first, for this long at most, and `timeout` after that */
    uint64_t idle_timeout; /* if not 0, the sandbox is live: it is kept after the call, for this long without another */
    uint64_t copy;         /* which of an init's copies is called; the first is 0 */
    bool seeded;
    uint64_t seed;
    enum taping taping;
    uint64_t epoch; /* with a tape: the real time at which it starts */
    enum returns returns;
    bool background;    /* what a call leaves running goes on between calls */
    uint64_t total_cpu; /* outside calls; 0 for no cap. This and the last are read from the first call alone. */
    bool is_own;        /* the call is Cloche's own, so what is printed meanwhile is kept for the next */
    struct slice standard_input;
    struct slice files;
    struct slice arguments;
    struct slice environment;
    struct slice module;  /* a program of the user's, in place of a runner */
    struct slice entry;   /* the export of `module` to call */
    struct slice mounts;  /* the path in the guest of each, shortest first */
    struct slice state;   /* what another sandbox exported, to start from in place of the snapshot */
    struct slice tape;    /* to play */
    struct slice network; /* a struct guest_network, or nothing if it has no hosts */
};

/* FRAME_ENDED. The init sends it once the sandbox is destroyed, or paused. */
struct report {
    enum ending ending;
    uint32_t exit_status;
    uint64_t cpu;
    uint64_t ram;
    uint64_t fuel;
    struct slice detail;
    bool is_kept;  /* a live sandbox has come through the call, and is paused */
    bool stays;    /* it has lost its interpreter, but not its files or its other processes */
    uint64_t held; /* by such a sandbox now: its memory and its scratch files */
};

enum control_kind {
    CONTROL_FILE,    /* where there are no streams: `data` is a file request, and `copy` the number of its operation */
    CONTROL_EXPORT,  /* the answer follows the sandbox's FRAME_STATE */
    CONTROL_ADOPT,   /* make a copy, with this number, of the process that the last call forked; `data` has its view */
    CONTROL_ATTACH,  /* show a folder at `path`: its descriptor follows a first answer, and a second follows that */
    CONTROL_DROP,    /* destroy the sandbox, or this copy */
    CONTROL_RESTART, /* give the copy a new interpreter: after ECHILD, the answer says why not */
    CONTROL_PAUSE,   /* stop every process of the copy, until the next */
    CONTROL_RESUME,
    CONTROL_KIND_COUNT,
};

/* FRAME_CONTROL: what the init of a paused sandbox does by itself. `path` is absolute, and has no NUL. */
struct control {
    enum control_kind kind;
    uint64_t copy;
    struct slice path;
    struct slice data;
};

void launch_write(struct buffer *out, const struct launch *launch);
MUST_CHECK bool launch_read(struct frame *frame, struct launch *launch);

void report_write(struct buffer *out, const struct report *report);
MUST_CHECK bool report_read(struct frame *frame, struct report *report);

void control_write(struct buffer *out, const struct control *control);
MUST_CHECK bool control_read(struct frame *frame, struct control *control);

/* FRAME_CONTROL_DONE: the host's errno or 0 as a number, and then the answer's raw bytes. */
void control_answer(struct buffer *out, int status, struct slice answer);
