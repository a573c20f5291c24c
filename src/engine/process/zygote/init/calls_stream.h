/* STREAM_HOST_CALLS, for a sandbox with `background`: it carries the frames that the runner writes between runs, and
 * every reply to its calls. Both go in FRAME_CHANNEL, cut anywhere. Since a thread may write at any time, the init then
 * passes on only whole frames, so that none is split between the stream and the main link. */
#pragma once

#include "engine/process/zygote/init/streams.h"

extern const struct stream_type calls_stream_type;

/* Whether what the runner writes between runs has somewhere to go. */
bool calls_stream_has_room(const struct init *init);

/* Passes on the whole frames that have come from the runner, and those that have come for it. */
void calls_stream_route(struct init *init);

/* The active copy's interpreter has gone, and its successor must not get its replies. */
void calls_stream_end(struct init *init);
