#include "wire/tunnel.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/socket.h>

#include "base/tcp_table.h"

/* A pipe that has been filled grows to this, which halves the cost of a bulk transfer. */
#define LARGE_PIPE (256 * KILOBYTE)
#define NEARLY_FULL (48 * KILOBYTE)

void tunnel_pipe_close(struct tunnel_pipe *pipe)
{
    if (pipe->is_open) {
        close(pipe->ends[0]);
        close(pipe->ends[1]);
    }
    *pipe = (struct tunnel_pipe){0};
}

int tunnel_events(const struct tunnel *tunnel, size_t side)
{
    const struct tunnel_flow *out = &tunnel->from[side];
    const struct tunnel_flow *in = &tunnel->from[!side];
    int events = (out->is_over || out->held ? 0 : POLLIN) | (in->held ? POLLOUT : 0);
    return events || !in->is_over ? events : -1;
}

/* splice() never gets past TCP's urgent mark, though poll() goes on saying that there is more. */
static ssize_t take_in(int socket, int pipe)
{
    ssize_t count = splice(socket, NULL, pipe, NULL, LARGE_PIPE, SPLICE_F_NONBLOCK);
    if (count > 0 || (count < 0 && errno != EAGAIN))
        return count;
    char bytes[KILOBYTE];
    count = recv(socket, bytes, sizeof bytes, MSG_DONTWAIT);
    return count > 0 ? write(pipe, bytes, (size_t)count) : count;
}

/* False if the socket has failed. */
static bool fill(struct tunnel *tunnel, size_t side, struct tunnel_pipe *spare)
{
    struct tunnel_flow *flow = &tunnel->from[side];
    if (!spare->is_open && !(spare->is_open = pipe2(spare->ends, O_CLOEXEC | O_NONBLOCK) == 0))
        return false;
    ssize_t count = take_in(tunnel->sockets[side], spare->ends[1]);
    if (count >= (ssize_t)NEARLY_FULL && !spare->is_large) {
        fcntl(spare->ends[1], F_SETPIPE_SZ, (int)LARGE_PIPE);
        spare->is_large = true;
    }
    if (count > 0) {
        flow->pipe = *spare;
        flow->held = (size_t)count;
        *spare = (struct tunnel_pipe){0};
    } else if (count == 0) {
        flow->is_over = flow->is_whole = true;
        shutdown(tunnel->sockets[!side], SHUT_WR);
    }
    return count >= 0 || errno == EAGAIN || errno == EINTR;
}

/* Its destination has gone. What that had sent may still be there to read. */
static void give_up(struct tunnel_flow *flow)
{
    tunnel_pipe_close(&flow->pipe);
    flow->held = 0;
    flow->is_over = true;
}

static void drain(struct tunnel *tunnel, size_t side, struct tunnel_pipe *spare)
{
    struct tunnel_flow *flow = &tunnel->from[side];
    ssize_t count = splice(flow->pipe.ends[0], NULL, tunnel->sockets[!side], NULL, flow->held, SPLICE_F_NONBLOCK);
    if (count < 0 && errno != EAGAIN && errno != EINTR)
        give_up(flow);
    if (count <= 0)
        return;
    tunnel->has_moved = true;
    if ((flow->held -= (size_t)count))
        return;
    if (!spare->is_open) {
        *spare = flow->pipe;
        flow->pipe.is_open = false;
    }
    tunnel_pipe_close(&flow->pipe);
}

bool tunnel_pump(struct tunnel *tunnel, const int events[2], struct tunnel_pipe *spare)
{
    for (size_t side = 0; side < 2; side++) {
        struct tunnel_flow *flow = &tunnel->from[side];
        bool reads = !flow->is_over && !flow->held && events[side] & (POLLIN | POLLERR | POLLHUP);
        if (events[!side] & (POLLERR | POLLHUP))
            give_up(flow);
        else if (reads && !fill(tunnel, side, spare))
            return false;
        if (flow->held && (reads || events[!side] & POLLOUT))
            drain(tunnel, side, spare);
    }
    return !tunnel->from[0].is_over || !tunnel->from[1].is_over;
}

void tunnel_end(struct tunnel *tunnel)
{
    for (size_t side = 0; side < 2; side++) {
        tunnel_pipe_close(&tunnel->from[side].pipe);
        if (!tunnel->from[side].is_whole && tunnel->sockets[!side] >= 0)
            tcp_reset(tunnel->sockets[!side]);
    }
}
