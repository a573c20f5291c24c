/* A connection to an exposed port, on its caller's thread. */
#include <poll.h>

#include "supervisor/sandbox/exposure.h"
#include "wire/tunnel.h"

enum {
    CLIENT,
    GUEST,
    CANCEL,
    ENDED,
};

bool sandbox_connect(struct sandbox *sandbox, uint16_t port, int cancel, struct port_connection *connection,
                     struct error *error)
{
    struct exposure *exposure = exposure_find(sandbox, port);
    *connection = (struct port_connection){exposure, -1, exposure ? exposure->ended : -1};
    if (!exposure) {
        fail(error, ERROR_NOT_FOUND, "port %u of the sandbox is not exposed", port);
        return with_hint(error, "expose it first");
    }
    SCOPED_PORT_DIAL struct port_dial dial;
    exposure_note_traffic(exposure);
    if (!port_dial_begin(&dial, exposure, false, error) || !port_dial_await(&dial, cancel, exposure->ended, error))
        return false;
    if ((errno = dial.answer.status)) {
        fail_errno(error, ERROR_UNAVAILABLE, "cannot connect to port %u in the sandbox", port);
        return with_hint(error, "see whether its server is still running");
    }
    connection->socket = take_fd(&dial.socket);
    return true;
}

void port_connection_carry(struct port_connection *connection, int client, bool is_one_way, int cancel)
{
    struct tunnel tunnel = {{client, connection->socket}, {{.is_over = is_one_way}}};
    struct tunnel_pipe spare = {0};
    for (bool goes_on = true; goes_on;) {
        struct pollfd watched[] = {[CANCEL] = {cancel, POLLIN}, [ENDED] = {connection->ended, POLLIN}};
        for (size_t side = 0; side < 2; side++) {
            int events = tunnel_events(&tunnel, side);
            watched[side] = (struct pollfd){events < 0 ? -1 : tunnel.sockets[side], (short)events};
        }
        goes_on = (poll(watched, COUNT_OF(watched), -1) > 0 || errno == EINTR) && !watched[CANCEL].revents &&
                  !watched[ENDED].revents &&
                  tunnel_pump(&tunnel, (int[]){watched[CLIENT].revents, watched[GUEST].revents}, &spare);
        if (tunnel.has_moved)
            exposure_note_traffic(connection->exposure);
        tunnel.has_moved = false;
    }
    tunnel_end(&tunnel);
    tunnel_pipe_close(&spare);
}

void port_connection_note_traffic(const struct port_connection *connection)
{
    exposure_note_traffic(connection->exposure);
}

void port_connection_close(struct port_connection *connection)
{
    close_fd(&connection->socket);
    exposure_release(connection->exposure);
    connection->exposure = NULL;
}
