/* An engine is what holds a guest. The supervisor knows engines only by this table.
 *
 * An engine starts a sandbox, carries bytes to and from the runner inside it, reports what it sees from the
 * outside, and destroys it. It never reads the runner's frames: results, errors and host calls mean the same on
 * every engine because only the supervisor interprets them. docs/internals/protocol.md has the frames. */
#pragma once

#include "base/digest.h"
#include "base/error.h"
#include "base/wait.h"
#include "engine/changes.h"
#include "model/request/request.h"
#include "wire/init.h"
#include "wire/stream.h"

/* An engine's own types. The state (pools, templates) is shared by threads; a sandbox has one user at a time. */
struct engine_state;
struct container;

struct image;
struct interpreter;
struct package_set;
struct pool;
struct resident;

/* What a sandbox is made of. Its limits and inputs are in struct launch. */
struct recipe {
    enum language language;
    bool allow_weaker;
    bool is_live;
    bool is_cloned;    /* it is saved while it waits, and each clone must draw random numbers of its own */
    bool is_sensitive; /* it has a secret, a wallet or an approval, so its init serves no other, before or after */
    const struct interpreter *python;   /* for an engine that runs the user's own */
    const struct image *image;          /* for a machine */
    const struct package_set *packages; /* NULL for none */
    const char *rust_toolchain;         /* its folder, if the code is to be compiled by it */
    const struct digest *module_digest; /* if the init may keep the launch's module, compiled, for later sandboxes */
    unsigned libraries;                 /* those worth having loaded: see model/request/libraries.h */
    bool is_only_run;                   /* of its runtime, so nothing is worth loading for later ones */
    uint64_t max_processes;
    uint64_t ram;
    uint64_t timeout; /* the run's, by which a template that hangs is given up */
    struct mount_list mounts;
    bool is_rerun;                  /* a task, which starts by running the top level again */
    struct mount_list rerun_mounts; /* the top level's, for that */
    bool has_home;                  /* see HOME_FOLDER */
    const int *hibernated;          /* the file of a live sandbox to go on with; or NULL */
};

/* What really holds a sandbox. */
struct hold {
    unsigned isolation;    /* enum isolation */
    const char *limits;    /* `execution.limits`, as JSON */
    bool may_write_unseen; /* to a mount, which the broker does not serve */
};

enum event_type {
    EVENT_STARTED, /* the limits count from here */
    EVENT_STDOUT,
    EVENT_STDERR,
    EVENT_CHANNEL, /* bytes from the runner, cut anywhere */
    EVENT_FILE,    /* the fields of a FRAME_FILE */
    EVENT_OMITTED, /* those of a FRAME_FILE_OMITTED */
    EVENT_MOUNT,   /* a call on a mount: answer it with FRAME_MOUNT_REPLY */
    EVENT_STATE,   /* a piece of the sandbox's state, for its tasks to start from */
    EVENT_TAPE,    /* a piece of what a sandbox that is being recorded was told */
    EVENT_REFUSED, /* the fields of a FRAME_REFUSED */
    EVENT_HOT,     /* the code has burnt the launch's `hot_fuel` */
    EVENT_ENTERED, /* a rerun of the top level is over, and the task can be sent */
    EVENT_ENDED,   /* the init's report; nothing follows it in this call */
    EVENT_DONE,    /* the payload of FRAME_CONTROL_DONE */
    EVENT_DEADLINE,
    EVENT_CANCELLED,
    EVENT_WOKEN,
    EVENT_LOST,  /* the init died or broke the protocol; the error says how */
    EVENT_STALE, /* the init had died before it was given the code, which has not run: start another */
};

/* Its slices last until the next call on the sandbox. */
struct event {
    enum event_type type;
    struct slice bytes;
    struct report report;
};

/* A copy that an engine is to make by forking. */
struct fork_order {
    enum language language;
    uint64_t copy; /* its number */
    /* Makes a call with no code, in which the runner forks. */
    bool (*fork_runner)(void *context, struct error *error);
    void *context;
    size_t view; /* which of each private mount's it is to have */
};

/* What an engine cannot do is a missing entry. */
struct engine {
    const char *name;
    bool counts_fuel;
    bool can_record;
    bool reports_gaps;
    bool runs_processes; /* so its runner applies some settings itself, and a task starts by a rerun */
    bool uses_host_python;
    bool has_fixed_ram;      /* a call cannot have more than its sandbox was opened with */
    bool passes_descriptors; /* on its streams */

    /* Starts no process. `folder` holds the engine's programs and must outlast the state. NULL without memory. */
    struct engine_state *(*open)(const char *folder);
    void (*close)(struct engine_state *state);

    /* Claims what it could not once a tool has left a daemon behind. May be NULL. */
    void (*claim)(struct engine_state *state);

    /* The two sides of confine/resident.h; both may be NULL. The second serves a FRAME_BORROW until its loan ends. */
    void (*borrow_from)(struct engine_state *state, struct resident *resident);
    void (*lend)(struct engine_state *state, int socket, struct frame *request);

    /* Refuses a language or a limit that the engine cannot hold. */
    bool (*accepts)(enum language language, const struct limits *limits, struct error *error);

    /* For an engine whose guests have a system of their own, and none of the host's files. */
    const struct image *(*find_image)(struct engine_state *state, struct error *error);

    /* Whether this machine can give such a sandbox at all. May be NULL if every machine can. */
    bool (*is_available)(struct engine_state *state, const struct recipe *recipe);

    /* Says that a sandbox will soon be wanted. It does not wait. May be NULL. */
    void (*expect)(struct engine_state *state, const struct recipe *recipe);

    /* The helpers that hold its sandboxes for that language, if they can also scan source; else NULL. May be NULL. */
    struct pool *(*find_scanners)(struct engine_state *state, enum language language);

    /* Starts a fresh sandbox. */
    struct container *(*start)(struct engine_state *state, const struct recipe *recipe, const struct launch *launch,
                               int cancel, struct hold *hold, struct error *error);

    /* Queues FRAME_CHANNEL for the runner, or a frame for the init. False if it has left too much unread. */
    bool (*send)(struct container *container, enum frame_type type, struct slice bytes);

    void (*next)(struct container *container, struct wait wait, struct event *event, struct error *error);

    /* A running count of CPU time, by the kernel's word. Only differences mean anything. */
    uint64_t (*cpu_clock)(struct container *container);

    /* Ends the sandbox in whatever state it is, and frees it. True only on evidence that it is gone. */
    bool (*destroy)(struct container *container);

    /* Whether that evidence would now be only the init's report, and not a pidfd. May be NULL if it never is. */
    bool (*ends_by_report)(const struct container *container);

    /* For a live sandbox that is paused: these queue its next call, or a control request, which EVENT_DONE answers. An
     * interrupt is sent as FRAME_INTERRUPT. */
    void (*resume)(struct container *container, const struct launch *launch);
    void (*control)(struct container *container, const struct control *control);

    /* Returns a socket that leads to a live sandbox's init, or -1. Any thread may call it, while another has the main
     * link, but not during `destroy`. */
    int (*open_stream)(struct container *container, const struct stream_header *header, struct error *error);

    /* The two ways to copy a paused sandbox: in the same container, or by appending a state of at most `most` bytes,
     * from which another can start. Here and below, `sandbox_gone` says that the container is to be destroyed. */
    bool (*fork)(struct container *container, const struct fork_order *order, struct error *error);
    bool (*save)(struct container *container, uint64_t most, struct buffer *state, struct error *error);

    /* For an engine that has neither: writes a paused sandbox to a file. Its streams end, and whatever comes of this
     * the container can then only be destroyed. */
    bool (*hibernate)(struct container *container, int file, struct error *error);

    /* Gives a copy a new interpreter, in place of any that it has. */
    bool (*restart)(struct container *container, uint64_t copy, struct error *error);

    /* Gives back the memory of its last event, for a live sandbox that may now stay paused for long. */
    void (*rest)(struct container *container);

    /* Shows a folder of the host's at `path` in a paused sandbox, read-only. NULL if a copy must be started instead. */
    bool (*attach)(struct container *container, const char *folder, const char *path, struct error *error);

    /* For an engine whose mounts are copies; else NULL. The first two fetch and check what the guest has changed: after
     * a one-shot run, or at any time through a STREAM_MACHINE, which it closes. With `is_last`, all the sandbox's
     * processes are ended first. The third writes that to the host's folders. */
    bool (*collect)(struct container *container, int cancel, struct mount_changes *changes, struct error *error);
    bool (*collect_from)(int stream, bool is_last, int cancel, struct mount_changes *changes, struct error *error);
    bool (*apply)(struct mount_changes *changes, struct error *error);

    /* Makes the copies like the mounts at some paths, through a STREAM_MACHINE, which it closes. */
    bool (*copy_in)(int stream, struct mount_list mounts, struct slice paths, int cancel, struct error *error);
};

extern const struct engine wasm_engine;
extern const struct engine process_engine;
extern const struct engine vm_engine;

/* What the native engines refuse alike. */
MUST_CHECK bool engine_accepts_native(const char *name, enum language language, const struct limits *limits,
                                      struct error *error);
MUST_CHECK bool engine_check_files(const struct recipe *recipe, const struct launch *launch, struct error *error);

/* A control request and its answer. Set what is needed of the first five members. */
struct control_call {
    const struct control *control;
    uint64_t most;
    struct buffer *answer;
    bool (*serve_mount)(void *context, struct slice call);
    void *context;
    int status; /* the answer's errno */
};

/* False, with `sandbox_gone`, if there is no answer. */
MUST_CHECK bool engine_request(const struct engine *engine, struct container *container, struct control_call *call,
                               struct error *error);

/* For engines: the event that an init's frame stands for. False if it is malformed or out of turn. */
MUST_CHECK bool event_read(struct frame *frame, bool is_first, struct event *event);

/* The same for a wait that has ended without a frame, and without failing. */
enum event_type event_of_wait(enum wait_result result);
