/* Records a run: for each of its sandboxes, what it was given and a trace of what it did. The whole is held in memory,
 * and written as the run ends. */
#pragma once

#include "supervisor/job.h"

/* Sets `run->recorder` if the run is to be recorded. False if it is, and cannot be. */
MUST_CHECK bool recorder_open(struct run *run, struct error *error);

/* Writes the file, says in the envelope what became of it, and frees the recorder, if there is one. */
void recorder_close(struct run *run, struct envelope *envelope);

/* One sandbox's part, which is the recorder's to free. It is used on that sandbox's thread. */
struct track;

/* Also changes `launch`, to have the sandbox send its tape. NULL without memory. */
MUST_CHECK struct track *track_begin(const struct job *job, struct launch *launch);
void track_take_event(struct track *track, const struct event *event);
void track_take_frame(struct track *track, const struct frame *frame);

/* `report` is NULL if the sandbox was killed. A track that is never ended is left out. */
void track_end(struct track *track, const struct report *report, uint64_t cpu);
