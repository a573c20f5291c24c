/* The event loop, and each connection's passage between it and a thread. */
#pragma once

#include "server/server.h"

/* Returns once `cancel` has become readable and the last connection has gone. */
MUST_CHECK bool connections_serve(struct server *server, int cancel, struct error *error);
