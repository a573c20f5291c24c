/* Stand-ins for the hosts, which every target is linked with. The egress helper's code looks up no name and opens no
 * connection: it is given one end of a socket pair, whose other end answers from a script. Nor does it wait for a
 * deadline, since its clock is moved there. TLS towards a host is only noted. */
#pragma once

#include <poll.h>

#include "model/request/hosts.h"

/* A name that starts with "private." has a private address, "mixed." a public one too, and "unknown." none.
 * "localhost" has a loopback address, and any other a public one. */
#define PRIVATE_ADDRESS "10.0.0.1"
#define PUBLIC_ADDRESS "1.1.1.1"

/* A lookup, which has only the name; a connection, which has no head; or a request on one. */
struct sent {
    char name[MAX_HOST_LENGTH + 1];
    struct in6_addr address;
    uint16_t port;
    bool has_tls;
    struct slice head; /* its lines, without the empty one */
    struct slice body; /* a request is shown when its head has come, and again with this */
};

/* `responses` are separated by form feeds, and each request takes the next, as does a raw connection. One arrives in
 * pieces that end at vertical tabs, and an empty piece is a pause. Then the host closes, unless the response ends in a
 * vertical tab and a guest is running. Once they are used up, nothing can be reached. */
void hosts_open(struct slice responses, void (*watch)(const struct sent *sent));

/* Shows what has still to be shown. */
void hosts_close(void);

/* The value of the first header with this name, which has no data if there is none. */
struct slice head_find(struct slice head, const char *name);

/* Takes a head, and then its body, from the front of `rest`. False if that is not all there. They stop the process at
 * framing that two readers could take in two ways. */
MUST_CHECK bool head_take(struct slice *rest, struct slice *head);
MUST_CHECK bool body_take(struct slice *rest, struct slice head, struct buffer *body);

enum move {
    MOVE_NONE,
    MOVE_MADE,
    MOVE_PAUSE,
};

/* Moves a connection's client, whenever the helper waits. `is_stuck` says that nothing else will ever move. */
typedef enum move client_mover(void *context, bool is_stuck);

/* Runs the helper's `body` on this thread. `move` is NULL for a client that has a thread of its own. */
void hosts_run(void *(*body)(void *), void *connection, client_mover *move, void *context);

/* Whether the other end has still to read something that was sent on this one. */
bool socket_has_backlog(int socket);

/* Appends what has come. False at its end. */
bool socket_drain(int socket, struct buffer *into);
