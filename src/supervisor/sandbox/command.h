/* One command in a live sandbox, from its request to its envelope. exec follows one on the caller's thread, and spawn
 * on a thread of its own. command.c starts and ends it, and command_stream.c has what comes between. */
#pragma once

#include "model/secrets/scrubber.h"
#include "supervisor/returned_files.h"
#include "supervisor/sandbox/call.h"
#include "supervisor/sandbox/operation.h"
#include "supervisor/traffic.h"
#include "wire/process.h"

enum command_state {
    COMMAND_STARTING,
    COMMAND_RUNNING,
    COMMAND_ENDED,   /* by the init's word, or it never started */
    COMMAND_BROKEN,  /* the init has gone, broken the protocol, or overrun its time */
    COMMAND_DROPPED, /* the supervisor has given it up */
};

struct command {
    struct operation operation;
    struct call call;
    struct job job;
    struct envelope envelope;
    struct spawn spawn; /* only its numbers */
    struct channel stream;
    struct network_user user;
    bool has_call;

    /* Gets all the output, scrubbed, where the call's listener gets only what the envelope keeps. May be NULL. */
    output_handler *on_output;
    void *context;

    enum command_state state;
    struct error error;
    uint64_t pid;
    uint64_t began;
    struct timespec since; /* by the clock that stamps files */
    uint64_t deadline;     /* on clock_now(), without the time that readers have held it up */
    bool is_interrupted;
    bool is_timed_out;

    struct slice input; /* what is left of the request's */
    uint64_t untaken;   /* of the input that has been sent */
    bool input_ends;    /* once all that has been sent */
    bool has_ended_input;
    bool is_input_unread;

    struct scrubber scrubbers[2];
    uint64_t held_since;
    uint64_t flush_at;
    struct returned_files files;
};

/* `command` is zeroed but for its listener, and must not move. Call command_end() either way. */
MUST_CHECK bool command_begin(struct command *command, struct sandbox *sandbox, struct slice request, bool is_detached,
                              const struct run_options *options);

/* Closes its stream, writes its receipt, and gives its envelope. `cancel` ends any waiting that this takes. */
void command_end(struct command *command, int cancel, struct envelope *envelope);

/* Waits for something to happen, and deals with it. With `takes_frames` false the init is left to wait, which holds the
 * command up once its pipes are full. A cancellation is passed on, and the command's end then follows. */
void command_step(struct command *command, struct wait wait, bool takes_frames);

/* Takes one frame of the init's, which may be hostile. */
void command_take(struct command *command, struct frame *frame);

/* Sends as much as the init has room for, and returns how much that was. */
size_t command_feed(struct command *command, struct slice bytes);

/* Lets out what the scrubbers hold. */
void command_flush(struct command *command);

static inline bool command_is_over(const struct command *command)
{
    return command->state > COMMAND_RUNNING;
}
