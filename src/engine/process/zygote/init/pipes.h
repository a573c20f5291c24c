/* A command's standard streams, as the init holds them: three pipes, or a terminal of the sandbox's own. Output is read
 * only while the stream has room for it. */
#pragma once

#include "engine/process/zygote/init/streams.h"

struct pipes {
    struct watcher input;
    struct watcher output[2]; /* a terminal has only the first */
    int terminal;             /* the command's side, so that it does not hang up early; or -1 */

    struct buffer unwritten;
    uint64_t taken; /* of the input, since the supervisor was last told */
    bool is_unread; /* the command has closed its input */
    bool input_ends;
    bool was_raw;      /* the terminal, when it was last sent an end of file */
    uint64_t next_end; /* when it is sent another */

    bool is_draining;
    size_t left[2]; /* of what was written before the command ended */
};

/* It holds nothing yet. */
struct pipes pipes_make(struct stream *stream);

/* Each fills `theirs` with the command's three descriptors, and sets errno on failure. */
MUST_CHECK bool pipes_open(struct pipes *pipes, int theirs[3]);
MUST_CHECK bool pipes_open_terminal(struct pipes *pipes, uint64_t columns, uint64_t rows, int theirs[3]);

void pipes_resize(const struct pipes *pipes, uint64_t columns, uint64_t rows);

/* Moves what it can in both directions. */
MUST_CHECK bool pipes_pump(struct init *init, struct pipes *pipes);

/* The command has ended. Returns whether all that it wrote has been passed on. */
bool pipes_drain(struct init *init, struct pipes *pipes);

void pipes_close(struct init *init, struct pipes *pipes);
