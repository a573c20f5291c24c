#include "server/gateway.h"

#include <sys/socket.h>

#include "base/thread.h"
#include "wire/parcel.h"

/* With its channel full, in seconds. */
#define STUCK_TIME 5

bool gateway_start(struct gateway *gateway, struct error *error)
{
    static const struct timeval patience = {STUCK_TIME};
    SCOPED_BUFFER struct buffer program = {0};
    buffer_format(&program, "%s/cloche-gateway", gateway->folder);
    *error = (struct error){0};
    struct helper *helper = gateway->helper = helper_spawn((char *[]){(char *)buffer_text(&program), NULL}, error);
    if (helper && helper_await(helper, gateway->allow_weaker, -1, error) &&
        (setsockopt(helper->channel.socket, SOL_SOCKET, SO_SNDTIMEO, &patience, sizeof patience) == 0 ||
         fail_errno(error, ERROR_UNAVAILABLE, "cannot set up the gateway's channel")))
        return true;
    gateway_stop(gateway);
    return false;
}

void gateway_stop(struct gateway *gateway)
{
    helper_free(gateway->helper);
    gateway->helper = NULL;
}

static bool send_sockets(const struct gateway *gateway, const int *sockets)
{
    SCOPED_BUFFER struct buffer frame = {0};
    frame_put_raw(&frame, gateway->is_for_guests ? FRAME_GATEWAY_GUEST : FRAME_GATEWAY_CLIENT, slice_of(""));
    return parcel_send(gateway->helper->channel.socket, &frame, sockets, 2);
}

static bool pass(struct gateway *gateway, const int *sockets, struct error *error)
{
    SCOPED_LOCK(&gateway->lock);
    if (gateway->helper) {
        if (send_sockets(gateway, sockets))
            return true;
        if (errno != EPIPE && errno != ECONNRESET && errno != EAGAIN)
            return fail_errno(error, ERROR_BUSY, "cannot pass a connection to the gateway");
        fail(error, ERROR_INTERNAL, "the gateway %s, and its connections were lost; starting another",
             errno == EAGAIN ? "was stuck" : "died");
        gateway->warn(error);
        gateway_stop(gateway);
    }
    if (!gateway_start(gateway, error)) {
        gateway->warn(error);
        return fail(error, ERROR_UNAVAILABLE, "the server cannot start its gateway; its log says why");
    }
    return send_sockets(gateway, sockets) ||
           fail_errno(error, ERROR_UNAVAILABLE, "cannot pass a connection to the gateway");
}

bool gateway_attach(struct gateway *gateway, int socket, struct incoming *message, struct error *error)
{
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) != 0)
        return fail(error, ERROR_BUSY, "the server has run out of descriptors");
    SCOPED_FD int ours = ends[0];
    SCOPED_FD int theirs = ends[1];
    if (!pass(gateway, (int[]){socket, theirs}, error))
        return false;
    message->line = take_fd(&ours);
    message->is_guests = gateway->is_for_guests;
    return true;
}
