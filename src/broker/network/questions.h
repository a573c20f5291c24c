/* unlisted_hosts = "ask": a thread takes the helper's questions, one at a time, to a gate. An answer holds for the rest
 * of the sandbox's life. */
#pragma once

#include "broker/network/network.h"

/* These two are called with the network's lock held. The first returns the helper's end of a new socket, or -1. The
 * second gives up what is being asked for that user, and waits until it has been. */
MUST_CHECK int questions_open(struct network *network);
void questions_withdraw(struct network *network, const struct network_user *user);

void questions_close(struct network *network);
