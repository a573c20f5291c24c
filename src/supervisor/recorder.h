/* Records a run: for each of its sandboxes, what it was given and a trace of what it did. The whole is held in memory,
 * and written as the run ends. */
#pragma once

#include "supervisor/job.h"

/* Sets `run->recorder` if the run is to be recorded. False if it is, and cannot be. */
MUST_CHECK bool recorder_open(struct run *run, struct error *error);

/* Writes the file, says in the envelope what became of it, and frees the recorder, if there is one. */
void recorder_close(struct run *run, struct envelope *envelope);

/* One sandbox's part, which is the recorder's to free. It is used on that sandbox's thread. */
struct reel;

/* Also changes `launch`, to have the sandbox send its tape. NULL without memory. */
MUST_CHECK struct reel *reel_begin(const struct job *job, struct launch *launch);
void reel_take_event(struct reel *reel, const struct event *event);
void reel_take_frame(struct reel *reel, const struct frame *frame);

/* `report` is NULL if the sandbox was killed. A reel that is never ended is left out. */
void reel_end(struct reel *reel, const struct report *report, uint64_t cpu);
