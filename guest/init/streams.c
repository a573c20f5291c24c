/* A live machine's second port. One thread carries the streams between it and the sandbox's init, and each stream that
 * is for the machine itself has a thread of its own. */
#include <poll.h>
#include <sys/resource.h>
#include <sys/socket.h>

#include "base/thread.h"
#include "confine/helper.h"
#include "init.h"
#include "wire/channel.h"
#include "wire/multiplexer.h"

static struct multiplexer multiplexer;
static pthread_t carrier;
static int listener;
static int alarm_bell;
static int network = -1; /* on which the init sends its guest's connections */

static void *serve_request(void *context)
{
    struct channel stream = channel_make((int)(intptr_t)context, COPY_PIECE_SIZE + MAX_PATH_LENGTH + KILOBYTE);
    struct frame frame;
    enum frame_type type = channel_receive(&stream, WAIT_FOREVER, &frame) == WAIT_READY ? frame.type : FRAME_NONE;
    struct error error = {0};
    while (type == FRAME_COPY && mounts_take(&frame, &error))
        type = channel_receive(&stream, WAIT_FOREVER, &frame) == WAIT_READY ? frame.type : FRAME_NONE;
    if (type == FRAME_READY) {
        (void)helper_announce(&stream, 0, &error);
    } else if (type == FRAME_COLLECT) {
        struct port port = {stream.socket};
        mounts_send_changes(&port, &frame);
        (void)port_flush(&port);
        buffer_free(&port.out);
    } else if (type == FRAME_CPU_SPENT) {
        eventfd_write(alarm_bell, 1);
    }
    channel_close(&stream);
    return NULL;
}

static int connect_stream(void *context, const struct stream_header *header)
{
    (void)context;
    if (header->kind == STREAM_NETWORK) {
        close_fd(&network);
        network = stream_connect(listener, header);
        return -1;
    }
    if (header->kind != STREAM_MACHINE)
        return stream_connect(listener, header);
    int ends[2];
    pthread_t thread;
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) != 0)
        return -1;
    /* NOLINTNEXTLINE(performance-no-int-to-ptr) */
    if (thread_start(&thread, serve_request, (void *)(intptr_t)ends[1])) {
        pthread_detach(thread);
        return ends[0];
    }
    close(ends[0]);
    close(ends[1]);
    return -1;
}

static void carry_connection(void)
{
    struct stream_header header;
    SCOPED_FD int socket = stream_accept(network, &header);
    if (socket < 0)
        close_fd(&network);
    else if (multiplexer_carry(&multiplexer, &header, socket, 0))
        take_fd(&socket);
}

static void *carry(void *context)
{
    (void)context;
    /* Until QEMU has said that its own end is open, the port seems to have ended. */
    for (struct pollfd port = {multiplexer.trunk}; poll(&port, 1, 0) > 0;)
        usleep(1000);
    for (enum wait_result result = WAIT_READY; result != WAIT_FAILED && multiplexer_serve(&multiplexer);)
        if ((result = wait_for(multiplexer.events, POLLIN, (struct wait){NEVER, network})) == WAIT_CANCELLED)
            carry_connection();
    if (errno != EPIPE)
        _exit(1);
    multiplexer_close(&multiplexer);
    close_fd(&network);
    return NULL;
}

void streams_await_end(void)
{
    pthread_join(carrier, NULL);
}

bool streams_carry(int port, int to, int cpu_spent)
{
    rlim_t most = (rlim_t)4 * MULTIPLEXER_MAX_STREAMS;
    listener = to;
    alarm_bell = cpu_spent;
    return setrlimit(RLIMIT_NOFILE, &(struct rlimit){most, most}) == 0 &&
           multiplexer_start(&multiplexer, port,
                             (struct multiplexer_hooks){.connect = connect_stream, .is_machine = true}) &&
           thread_start(&carrier, carry, NULL);
}
