/* Asking the init for a connection to a port. On vm its answer is hostile. */
#include <fcntl.h>
#include <poll.h>
#include <sys/socket.h>

#include "supervisor/sandbox/exposure.h"

#define PROBE_TIME (30 * SECOND)
/* Longer than the kernel tries a server whose backlog is full. */
#define CONNECT_TIME (150 * SECOND)

bool port_dial_begin(struct port_dial *dial, const struct exposure *exposure, bool is_probe, struct error *error)
{
    const struct operation *operation = &exposure->operation;
    enum port_wish wish = is_probe                                     ? PORT_PROBE
                          : operation->pod->engine->passes_descriptors ? PORT_HAND_OVER
                                                                       : PORT_CARRY;
    *dial = (struct port_dial){-1, -1, {wish, exposure->port}, clock_now() + (is_probe ? PROBE_TIME : CONNECT_TIME)};
    __attribute__((cleanup(channel_close))) struct channel stream;
    if (!operation_open_stream(operation, STREAM_PORT, 0, &stream, error))
        return false;
    port_question_write(&stream.out, dial->question);
    if (!channel_push(&stream) || channel_unsent(&stream))
        return fail(error, ERROR_UNAVAILABLE, "the sandbox takes no more connections");
    dial->stream = take_fd(&stream.socket);
    return true;
}

static ssize_t receive(struct port_dial *dial)
{
    /* With room for one descriptor exactly, so that the kernel drops any others. */
    union {
        struct cmsghdr header;
        char room[CMSG_SPACE(sizeof(int))];
    } control;
    bool takes_socket = dial->question.wish == PORT_HAND_OVER && dial->socket < 0;
    struct msghdr message = {.msg_iov = &(struct iovec){dial->bytes + dial->length, sizeof dial->bytes - dial->length},
                             .msg_iovlen = 1,
                             .msg_control = &control,
                             .msg_controllen = takes_socket ? CMSG_LEN(sizeof(int)) : 0};
    ssize_t count = recvmsg(dial->stream, &message, MSG_DONTWAIT | MSG_CMSG_CLOEXEC);
    if (count > 0 && message.msg_controllen >= CMSG_LEN(sizeof(int)) && control.header.cmsg_type == SCM_RIGHTS)
        memcpy(&dial->socket, CMSG_DATA(&control.header), sizeof(int));
    return count;
}

enum wait_result port_dial_advance(struct port_dial *dial)
{
    ssize_t count = receive(dial);
    if (count == 0 || (count < 0 && errno != EAGAIN && errno != EINTR))
        return WAIT_FAILED;
    dial->length += count > 0 ? (size_t)count : 0;
    if (dial->length < sizeof dial->bytes)
        return clock_now() < dial->deadline ? WAIT_WOKEN : WAIT_DEADLINE;
    if (!port_answer_read((struct slice){dial->bytes, dial->length}, &dial->answer))
        return WAIT_FAILED;
    if (dial->answer.status || dial->question.wish == PORT_PROBE)
        return WAIT_READY;
    if (dial->question.wish == PORT_CARRY)
        dial->socket = take_fd(&dial->stream);
    close_fd(&dial->stream);
    /* Closing a socket that lingers would wait for the guest to read. */
    return setsockopt(dial->socket, SOL_SOCKET, SO_LINGER, &(struct linger){0}, sizeof(struct linger)) == 0 &&
                   fcntl(dial->socket, F_SETFL, O_NONBLOCK) == 0
               ? WAIT_READY
               : WAIT_FAILED;
}

bool port_dial_await(struct port_dial *dial, int cancel, int ended, struct error *error)
{
    enum wait_result result = WAIT_WOKEN;
    while (result == WAIT_WOKEN) {
        result = wait_for(dial->stream, POLLIN, (struct wait){dial->deadline, cancel, ended});
        if (result == WAIT_WOKEN)
            return fail(error, ERROR_NOT_FOUND, "port %u is no longer exposed", dial->question.port);
        result = result == WAIT_READY ? port_dial_advance(dial) : result;
    }
    return result == WAIT_READY ||
           (result == WAIT_CANCELLED
                ? fail(error, ERROR_CANCELLED, "the call was cancelled")
                : fail(error, ERROR_UNAVAILABLE, "the sandbox gave no answer about port %u", dial->question.port));
}

void port_dial_close(struct port_dial *dial)
{
    close_fd(&dial->stream);
    close_fd(&dial->socket);
}
