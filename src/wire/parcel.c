#include "wire/parcel.h"

#include <sys/socket.h>

#include "base/clock.h"

#define MAX_PARCEL_SIZE MEGABYTE
#define MOST_TRIES 10000

union control {
    struct cmsghdr header;
    char room[CMSG_SPACE(MAX_PARCEL_FDS * sizeof(int))];
};

bool parcel_send(int socket, const struct buffer *frame, const int *fds, size_t count)
{
    union control control = {0};
    size_t size = 0;
    errno = ENOMEM;
    if (frame->failed || count > MAX_PARCEL_FDS)
        return false;
    for (size_t i = 0; i < count; i++) {
        memcpy(CMSG_DATA(&control.header) + size, &fds[i], sizeof(int));
        size += fds[i] >= 0 ? sizeof(int) : 0;
    }
    control.header = (struct cmsghdr){CMSG_LEN(size), SOL_SOCKET, SCM_RIGHTS};
    struct iovec rest = {frame->data, frame->length};
    struct msghdr message = {
        .msg_iov = &rest, .msg_iovlen = 1, .msg_control = &control, .msg_controllen = size ? CMSG_SPACE(size) : 0};
    for (int tries = 0; rest.iov_len;) {
        ssize_t sent = sendmsg(socket, &message, MSG_NOSIGNAL);
        /* The kernel bounds the descriptors that one user has on their way. */
        if (sent < 0 && errno == ETOOMANYREFS && ++tries < MOST_TRIES)
            nanosleep(&(struct timespec){.tv_nsec = MILLISECOND}, NULL);
        else if (sent < 0 && errno != EINTR)
            return false;
        if (sent > 0) {
            rest = (struct iovec){(char *)rest.iov_base + sent, rest.iov_len - (size_t)sent};
            message.msg_controllen = 0;
        }
    }
    return true;
}

static bool receive_exactly(int socket, struct parcel *parcel, size_t size)
{
    while (size) {
        union control control;
        struct iovec room = {buffer_reserve(&parcel->bytes, size), size};
        struct msghdr message = {
            .msg_iov = &room, .msg_iovlen = 1, .msg_control = &control, .msg_controllen = sizeof control};
        ssize_t count = room.iov_base ? recvmsg(socket, &message, MSG_CMSG_CLOEXEC) : -1;
        if (count < 0 && errno == EINTR)
            continue;
        if (count <= 0) {
            errno = count == 0 ? EPIPE : errno;
            return false;
        }
        size_t fd_count = message.msg_controllen ? (control.header.cmsg_len - CMSG_LEN(0)) / sizeof(int) : 0;
        for (size_t i = 0; i < fd_count; i++) {
            int fd = -1;
            memcpy(&fd, CMSG_DATA(&control.header) + i * sizeof fd, sizeof fd);
            if (parcel->count < MAX_PARCEL_FDS)
                parcel->fds[parcel->count++] = fd;
            else
                close(fd);
        }
        errno = EMFILE;
        if (message.msg_flags & MSG_CTRUNC)
            return false;
        buffer_commit(&parcel->bytes, (size_t)count);
        size -= (size_t)count;
    }
    return true;
}

bool parcel_receive(int socket, struct parcel *parcel)
{
    *parcel = (struct parcel){0};
    if (!receive_exactly(socket, parcel, FRAME_HEADER_SIZE))
        return false;
    struct frame header = {.rest = buffer_slice(&parcel->bytes)};
    size_t length = frame_take_integer(&header, sizeof(uint32_t));
    parcel->frame.type = (uint32_t)frame_take_integer(&header, sizeof(uint32_t));
    errno = EMSGSIZE;
    if (length > MAX_PARCEL_SIZE || !receive_exactly(socket, parcel, length))
        return false;
    parcel->frame.rest = slice_after(buffer_slice(&parcel->bytes), FRAME_HEADER_SIZE);
    return true;
}

int parcel_take_fd(struct parcel *parcel)
{
    parcel->frame.broken |= parcel->taken == parcel->count;
    return parcel->taken < parcel->count ? parcel->fds[parcel->taken++] : -1;
}

void parcel_free(struct parcel *parcel)
{
    while (parcel->taken < parcel->count)
        close_fd(&parcel->fds[parcel->taken++]);
    buffer_free(&parcel->bytes);
}
