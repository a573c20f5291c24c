/* A connection that a program in a native sandbox has made. Its first bytes are the init's, and say where it was going.
 * The init is not trusted, so that is checked as any URL is. */
#pragma once

#include "egress/session.h"

/* A thread's body. It closes the connection. */
void *guest_serve(void *connection);
