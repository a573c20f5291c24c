/* The socket that the server listens on. */
#pragma once

#include <netdb.h>
#include <sys/stat.h>

#include "base/error.h"

struct listener {
    int socket;
    char host[NI_MAXHOST]; /* as it was given */
    char address[160];     /* a URL with the real port, or the socket's path */
    bool is_path;
    bool is_local;
    struct stat file; /* so that a successor's is not removed */
};

/* `address` is PORT, HOST:PORT or a path. A socket file that nothing listens on is replaced. */
MUST_CHECK bool listener_open(struct listener *listener, const char *address, struct error *error);

/* It may be called again. */
void listener_close(struct listener *listener);
