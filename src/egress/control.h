/* A session's thread, which does what the supervisor says, and takes the guest's connections from its init. */
#pragma once

#include "wire/parcel.h"

/* Takes a FRAME_EGRESS_OPEN. If the session cannot start, its socket is closed. */
void control_start(struct parcel *opening);
