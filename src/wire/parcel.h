/* One frame with descriptors, over a Unix socket. Nothing is read past it, so a channel can follow on the same socket.
 */
#pragma once

#include "wire/frame.h"

#define MAX_PARCEL_FDS 80

struct parcel {
    struct buffer bytes;
    struct frame frame;
    int fds[MAX_PARCEL_FDS];
    size_t count;
    size_t taken;
};

#define SCOPED_PARCEL __attribute__((cleanup(parcel_free)))

/* `frame` is a whole frame. The descriptors that are -1 are left out. Both block, and set errno on failure. */
MUST_CHECK bool parcel_send(int socket, const struct buffer *frame, const int *fds, size_t count);
MUST_CHECK bool parcel_receive(int socket, struct parcel *parcel);

/* The next descriptor, which is now the caller's. With none left, it is -1 and the frame is broken. */
int parcel_take_fd(struct parcel *parcel);
void parcel_free(struct parcel *parcel);
