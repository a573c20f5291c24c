#include "broker/network/fetch.h"

#include <poll.h>
#include <sys/socket.h>

#define MOST_UNREAD (16 * MEGABYTE)

bool fetch_start(struct fetch *fetch, struct network *network, const struct fetch_request *request, struct error *error)
{
    *fetch = (struct fetch){channel_make(network_connect(network, error), 2 * EGRESS_MAX_DATA)};
    fetch->may_have_acted = fetch->channel.socket >= 0;
    fetch_request_write(&fetch->channel.out, request);
    return fetch->channel.socket >= 0 && (!fetch->channel.out.failed || fail_no_memory(error));
}

enum wait_result fetch_write(struct fetch *fetch, struct slice bytes, bool is_last, struct wait wait)
{
    struct channel *channel = &fetch->channel;
    if (bytes.length)
        frame_put_raw(&channel->out, FRAME_FETCH_DATA, bytes);
    if (is_last)
        frame_put_raw(&channel->out, FRAME_FETCH_END, (struct slice){0});
    /* A host may answer as it reads. */
    while (channel_push(channel) && channel_unsent(channel)) {
        bool reads = channel->in.bytes.length < MOST_UNREAD;
        enum wait_result result = wait_for(channel->socket, (short)(POLLOUT | (reads ? POLLIN : 0)), wait);
        if (result != WAIT_READY)
            return result;
        if (reads && !channel_pull(channel))
            break;
    }
    buffer_truncate(&channel->out, 0);
    channel->sent = 0;
    return WAIT_READY;
}

enum fetch_event fetch_next(struct fetch *fetch, struct wait wait, struct error *error)
{
    struct frame frame;
    fetch->waited = channel_receive(&fetch->channel, wait, &frame);
    if (fetch->waited != WAIT_READY && fetch->waited != WAIT_FAILED)
        return FETCH_WAITED;
    uint32_t type = fetch->waited == WAIT_READY ? frame.type : FRAME_NONE;
    if (type == FRAME_FETCH_HEAD && !fetch->has_head && fetch_response_read(&frame, &fetch->response)) {
        fetch->has_head = true;
        return FETCH_HEAD;
    }
    if ((type == FRAME_FETCH_DATA || type == FRAME_FETCH_END) && fetch->has_head) {
        fetch->data = frame.rest;
        return type == FRAME_FETCH_DATA ? FETCH_DATA : FETCH_END;
    }
    *error = (struct error){0};
    if (type == FRAME_FETCH_FAILED) {
        fetch->may_have_acted = frame_take_number(&frame);
        egress_error_take(&frame, error);
    }
    if (!error->message[0])
        fail(error, ERROR_TASK, "the request failed: the egress helper closed its connection");
    return FETCH_FAILED;
}

void fetch_close(struct fetch *fetch)
{
    /* A child that is being started may have the socket too. */
    if (fetch->channel.socket >= 0)
        shutdown(fetch->channel.socket, SHUT_RDWR);
    channel_close(&fetch->channel);
}
