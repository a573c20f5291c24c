#include "server/ports/proxy.h"

#include <poll.h>

#include "base/tcp_table.h"
#include "server/ports/heads.h"

#define READ_SIZE (64 * KILOBYTE)

enum {
    CLIENT,
    GUEST,
    REQUEST, /* what the gateways say */
    RESPONSE,
    CANCEL,
    ENDED,
};

/* Each side is read only once what it last gave has been sent on. A gateway reads the guest until it has answered. */
struct proxy {
    struct exchange *exchange;
    struct incoming *request;
    struct port_connection *guest;
    struct incoming response;
    struct buffer unsent[2]; /* to each side */
    bool is_request_over;    /* it has all been read, or the guest takes no more */
    bool has_answer;         /* a head that is not an interim one */
    bool has_guest_ended;
};

static void proxy_free(struct proxy *proxy)
{
    incoming_close(&proxy->response);
    buffer_free(&proxy->unsent[CLIENT]);
    buffer_free(&proxy->unsent[GUEST]);
}

/* Queues as much of the body as has come, in chunks of our own if it came in chunks. */
static bool take_body(struct proxy *proxy, struct error *error)
{
    struct incoming *request = proxy->request;
    struct buffer *out = &proxy->unsent[GUEST];
    if ((proxy->exchange->status = incoming_parse(request, error)))
        return false;
    if (request->is_chunked && request->body.length)
        buffer_format(out, "%zx\r\n", request->body.length);
    buffer_append(out, buffer_slice(&request->body));
    if (request->is_chunked)
        buffer_format(out, "%s%s", request->body.length ? "\r\n" : "", request->is_complete ? "0\r\n\r\n" : "");
    buffer_clear(&request->body);
    proxy->is_request_over = request->is_complete;
    return true;
}

static bool fail_unanswered(struct proxy *proxy, const char *what, struct error *error)
{
    proxy->exchange->status = HTTP_STATUS_BAD_GATEWAY;
    fail(error, ERROR_UNAVAILABLE, "the server in the sandbox %s", what);
    return with_hint(error, "see its output; a protocol other than HTTP needs the port's tunnel");
}

static bool take_answer(struct proxy *proxy, struct error *error)
{
    struct incoming *response = &proxy->response;
    while (!proxy->has_answer) {
        if (incoming_parse(response, error) ||
            (response->has_head &&
             (response->status < HTTP_STATUS_CONTINUE ||
              (response->status == HTTP_STATUS_SWITCHING_PROTOCOLS && !head_asks_for_websocket(proxy->request)))))
            return fail_unanswered(proxy, "gave an answer that is not valid HTTP", error);
        if (!response->has_head)
            return !proxy->has_guest_ended || fail_unanswered(proxy, "closed the connection without an answer", error);
        head_write_response(&proxy->unsent[CLIENT], response);
        proxy->has_answer = response->status == HTTP_STATUS_SWITCHING_PROTOCOLS || response->status >= HTTP_STATUS_OK;
        if (proxy->has_answer)
            metrics_count_answer(&proxy->exchange->server->metrics, response->status);
        else
            incoming_next(response);
    }
    buffer_append(&proxy->unsent[CLIENT], buffer_slice(&response->rest));
    incoming_close(response);
    return true;
}

static bool read_guest(struct proxy *proxy, struct error *error)
{
    if (!proxy->has_answer) {
        proxy->has_guest_ended = !incoming_receive(&proxy->response);
        return take_answer(proxy, error);
    }
    char *room = buffer_reserve(&proxy->unsent[CLIENT], READ_SIZE);
    if (!room)
        return fail_no_memory(error);
    ssize_t count = recv(proxy->guest->socket, room, READ_SIZE, 0);
    if (count > 0)
        buffer_commit(&proxy->unsent[CLIENT], (size_t)count);
    proxy->has_guest_ended = count == 0 || (count < 0 && errno != EAGAIN && errno != EINTR);
    return true;
}

/* False if that side has gone. */
static bool send_some(int socket, struct buffer *unsent)
{
    ssize_t sent = unsent->length ? send(socket, unsent->data, unsent->length, MSG_NOSIGNAL) : 0;
    if (sent > 0)
        buffer_drop_front(unsent, (size_t)sent);
    return sent >= 0 || errno == EAGAIN || errno == EINTR;
}

static bool take_turn(struct proxy *proxy, struct error *error)
{
    struct peer *peer = proxy->exchange->peer;
    struct buffer *unsent = proxy->unsent;
    bool reads_client = !proxy->is_request_over && !unsent[GUEST].length;
    bool reads_guest = !proxy->has_guest_ended && !unsent[CLIENT].length;
    int from_client = reads_client ? POLLIN : proxy->is_request_over ? POLLRDHUP : 0;
    int client_events = (from_client & POLLRDHUP) | (unsent[CLIENT].length ? POLLOUT : 0);
    int guest_events = (reads_guest && proxy->has_answer ? POLLIN : 0) | (unsent[GUEST].length ? POLLOUT : 0);
    struct pollfd watched[] = {[CLIENT] = {peer->socket, (short)client_events},
                               [GUEST] = {guest_events ? proxy->guest->socket : -1, (short)guest_events},
                               [REQUEST] = {from_client ? proxy->request->line : -1, (short)from_client},
                               [RESPONSE] = {reads_guest ? proxy->response.line : -1, POLLIN},
                               [CANCEL] = {peer->cancellation.signal, POLLIN},
                               [ENDED] = {proxy->guest->ended, POLLIN}};
    if (unsent[CLIENT].failed || unsent[GUEST].failed || (poll(watched, COUNT_OF(watched), -1) < 0 && errno != EINTR))
        return fail_no_memory(error);
    if (watched[ENDED].revents && !watched[CANCEL].revents)
        return fail(error, ERROR_NOT_FOUND, "the port is no longer exposed");
    if (watched[CANCEL].revents || watched[CLIENT].revents & ~POLLOUT ||
        (watched[REQUEST].revents && !(reads_client && incoming_receive(proxy->request))))
        return fail(error, ERROR_CANCELLED, "the request was cancelled");
    port_connection_note_traffic(proxy->guest);
    if (watched[REQUEST].revents && !take_body(proxy, error))
        return false;
    bool has_news = proxy->has_answer ? reads_guest && watched[GUEST].revents & ~POLLOUT : watched[RESPONSE].revents;
    if (has_news && !read_guest(proxy, error))
        return false;
    /* A server may answer without reading the body. */
    if (!send_some(proxy->guest->socket, &unsent[GUEST]) || proxy->has_guest_ended) {
        proxy->is_request_over = true;
        buffer_clear(&unsent[GUEST]);
    }
    return send_some(peer->socket, &unsent[CLIENT]) || fail(error, ERROR_CANCELLED, "the client has gone");
}

bool proxy_request(struct exchange *exchange, struct port_connection *guest, struct error *error)
{
    struct peer *peer = exchange->peer;
    __attribute__((cleanup(proxy_free))) struct proxy proxy = {exchange, &peer->message, guest, {-1}};
    peer->is_closing = true;
    if (!gateway_attach(&exchange->server->guests_gateway, guest->socket, &proxy.response, error))
        return false;
    head_write_request(&proxy.unsent[GUEST], proxy.request);
    bool is_sound = take_body(&proxy, error);
    while (is_sound &&
           !(proxy.has_answer && proxy.is_request_over && !proxy.unsent[CLIENT].length && !proxy.unsent[GUEST].length))
        is_sound = take_turn(&proxy, error);
    if (!is_sound && !proxy.has_answer && !proxy.unsent[CLIENT].length)
        return false;
    bool is_upgraded = proxy.response.status == HTTP_STATUS_SWITCHING_PROTOCOLS;
    if (!is_sound)
        tcp_reset(peer->socket);
    else if (!proxy.has_guest_ended)
        port_connection_carry(guest, peer->socket, !is_upgraded,
                              is_upgraded ? peer->cancellation.signal : peer->cancel);
    return true;
}
