/* Frames in both directions over a stream socket. Write frames into `out`; they leave while the channel waits,
 * so two sides that both have much to say cannot block each other. */
#pragma once

#include "base/wait.h"
#include "wire/frame.h"

struct channel {
    int socket;
    struct buffer out;
    size_t sent;
    struct frame_reader in;
    /* After WAIT_FAILED: an errno, or 0 for a clean end of file. EPIPE and ECONNRESET mean that the peer
     * went without reading all that was written to it. */
    int failure;
    /* If not 0, the next receive first tries for this long without sleeping. It is for when the peer is known to
     * be about to answer, where waking would take longer than the answer. */
    uint64_t spin;
};

/* Takes over `socket`. A frame whose payload is over `limit` fails the channel. */
struct channel channel_make(int socket, size_t limit);
void channel_close(struct channel *channel);

/* On WAIT_READY, `frame` lasts until the next call. */
MUST_CHECK enum wait_result channel_receive(struct channel *channel, struct wait wait, struct frame *frame);

/* Sends all of `out`, however long that takes. */
MUST_CHECK bool channel_flush(struct channel *channel);

/* For a caller that does its own waiting: each moves what it can without blocking. False if the channel has failed. */
MUST_CHECK bool channel_push(struct channel *channel);
MUST_CHECK bool channel_pull(struct channel *channel);

static inline size_t channel_unsent(const struct channel *channel)
{
    return channel->out.length - channel->sent;
}
