/* The seam's side of a tape. Only seam.c uses this. */
#pragma once

#include "engine/wasm/worker/seam.h"

/* Each does nothing unless the sandbox is being recorded and has not ended. */
void seam_record(struct seam *seam, enum tape_kind kind, uint64_t number);
void seam_record_bytes(struct seam *seam, enum tape_kind kind, struct slice bytes);

/* The next entry, if it is of that kind and its number is at most `most`. Otherwise the sandbox ends, and gets zeros.
 */
struct tape_entry seam_play(struct seam *seam, enum tape_kind kind, uint64_t most);

/* Ends the sandbox if this is the step at which it was cut when it was recorded. */
void seam_play_cut(struct seam *seam);
