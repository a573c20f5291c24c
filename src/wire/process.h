/* The frames of a STREAM_PROCESS, which carries one command from its start to its end.
 *
 *     supervisor                                  init
 *     FRAME_SPAWN                                 FRAME_SPAWNED, or FRAME_NOT_SPAWNED and nothing more
 *     FRAME_INPUT, FRAME_INPUT_END                FRAME_INPUT_TAKEN
 *     FRAME_SIGNAL, FRAME_RESIZE                  FRAME_STDOUT, FRAME_STDERR
 *     FRAME_INTERRUPT, FRAME_TIME_UP              FRAME_FILE, FRAME_FILE_OMITTED, FRAME_REFUSED, and last FRAME_ENDED
 */
#pragma once

#include "wire/init.h"

/* The most input that may be sent and not yet taken. So a signal never waits behind input that is not being read. */
#define PROCESS_INPUT_WINDOW (256 * KILOBYTE)
/* The most output in one frame. */
#define PROCESS_OUTPUT_PIECE (64 * KILOBYTE)

/* FRAME_SPAWN. The lists are series of fields. */
struct spawn {
    bool is_detached; /* a spawned process, and not an exec */
    uint64_t timeout; /* these two may be NEVER */
    uint64_t cpu;
    uint64_t ram;
    uint64_t columns; /* 0 for no terminal */
    uint64_t rows;
    struct slice folder; /* absolute */
    struct slice arguments;
    struct slice environment; /* on top of the template's */
    struct slice packages;    /* the folder of those that were added after the start, or nothing */
    struct slice network;     /* as in struct launch */
};

/* What FRAME_NOT_SPAWNED blames, before the errno. */
enum spawn_step {
    SPAWN_PROCESS,
    SPAWN_FOLDER,
    SPAWN_TERMINAL,
};

void spawn_write(struct buffer *out, const struct spawn *spawn);
MUST_CHECK bool spawn_read(struct frame *frame, struct spawn *spawn);

/* Each of the other frames of this kind that has fields has two numbers:
 *
 *     FRAME_SPAWNED        the process id, 0         FRAME_NOT_SPAWNED   enum spawn_step, an errno
 *     FRAME_SIGNAL         the signal, 0             FRAME_RESIZE        columns, rows
 *     FRAME_INPUT_TAKEN    how many bytes, and whether they were dropped because nothing reads them */
void process_pair_write(struct buffer *out, enum frame_type type, uint64_t first, uint64_t second);
MUST_CHECK bool process_pair_read(struct frame *frame, uint64_t pair[2]);
