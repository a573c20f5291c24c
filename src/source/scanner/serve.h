/* A scanner's side of one scan. cloche-scanner does nothing else, and a wasm worker does it between sandboxes. */
#pragma once

#include "wire/channel.h"

/* Answers the FRAME_SCAN that has just come on the channel. False if the helper must exit. */
MUST_CHECK bool scanner_serve(struct channel *channel, const struct frame *order);
