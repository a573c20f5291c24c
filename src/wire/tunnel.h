/* Carries bytes both ways between two stream sockets, without copying or reading them. An end of file is passed on as a
 * half-close, and a failure as a reset. Nothing here blocks. splice() raises SIGPIPE, so the caller's thread must block
 * or ignore that. */
#pragma once

#include "base/scope.h"

/* Zeroed, it is none. */
struct tunnel_pipe {
    int ends[2];
    bool is_open;
    bool is_large;
};

/* What comes from one socket. It has a pipe only while the other has no room for that. */
struct tunnel_flow {
    struct tunnel_pipe pipe;
    size_t held;
    bool is_over;
    bool is_whole; /* it came to its end of file */
};

/* Set the sockets, which must be non-blocking and stay the caller's, and zero the rest. */
struct tunnel {
    int sockets[2];
    struct tunnel_flow from[2];
    bool has_moved; /* set whenever bytes have */
};

/* What to poll one side for. If this is -1, leave it out. 0 still asks for errors and hanging up. */
int tunnel_events(const struct tunnel *tunnel, size_t side);

/* Moves a bounded share, given what poll() has said of each side. `spare` is an empty pipe, which one thread's tunnels
 * share. False once there is no more to do. */
MUST_CHECK bool tunnel_pump(struct tunnel *tunnel, const int events[2], struct tunnel_pipe *spare);

/* Resets each side that has not been sent all that it was to get. */
void tunnel_end(struct tunnel *tunnel);

void tunnel_pipe_close(struct tunnel_pipe *pipe);
