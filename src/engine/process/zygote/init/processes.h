/* The stream of one command, for exec or spawn: see wire/process.h. */
#pragma once

#include "engine/process/zygote/init/streams.h"

extern const struct stream_type process_stream;
