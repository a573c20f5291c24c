/* The way to the resident: a process of the same user that outlasts a command, keeps templates warm, and lends
 * sandboxes that are made from them. Its caller stays the supervisor, so it sees no request, secret or output.
 *
 * There is one for each state folder, installation and context (see context.h). It listens on an abstract socket, which
 * no mount can show to a guest and no death can leave behind. A caller that cannot reach it does the work itself. */
#pragma once

#include <stdatomic.h>
#include <sys/un.h>

#include "base/wait.h"
#include "wire/parcel.h"

/* Safe to use from many threads. */
struct resident {
    const char *home;   /* Cloche's state folder, or empty */
    const char *folder; /* libexec/cloche */
    atomic_bool is_given_up;
};

struct resident_name {
    char text[sizeof((struct sockaddr_un){0}).sun_path - 1];
};

/* How the name of each of this user's residents for that state folder starts. */
struct resident_name resident_name_prefix(const char *home);

/* The name of the one for this process's context. Empty if that cannot be told. */
struct resident_name resident_name(const struct resident *resident);

/* Each returns a socket, or -1 with errno. Nothing about the other end is checked. */
MUST_CHECK int resident_listen(const struct resident_name *name);
MUST_CHECK int resident_dial(const struct resident_name *name);

/* For either end of a new connection: bounds how long it blocks, and checks the other's context. */
MUST_CHECK bool resident_greet(int socket);

/* Starts the resident if need be, and returns a checked connection or -1. `resident` may be NULL. */
MUST_CHECK int resident_connect(struct resident *resident);
