/* A STREAM_PORT, as wire/port.h has it: a connection to a port on the sandbox's own loopback. */
#pragma once

#include "engine/process/zygote/init/streams.h"

extern const struct stream_type port_stream_type;
