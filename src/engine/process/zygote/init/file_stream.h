/* The init's side of a STREAM_FILE: one file operation, or a watch. */
#pragma once

#include "engine/process/zygote/init/streams.h"

extern const struct stream_type file_stream_type;

/* Call these before and after copies change places, which moves files and is no change to them. */
void file_streams_pause_watches(struct init *init);
void file_streams_resume_watches(struct init *init);
