/* The init's side of the streams of wire/stream.h, and the event loop that serves them. Nothing here may block: the
 * same thread keeps the sandbox's limits. */
#pragma once

#include <sys/epoll.h>
#include <sys/queue.h>

#include "wire/channel.h"
#include "wire/stream.h"

/* A kind adds to a stream's `out` only while less than this is unsent. */
#define STREAM_WINDOW (256 * KILOBYTE)
#define MAX_STREAM_FRAME (4 * MEGABYTE)

struct init;
struct stream;

/* A descriptor of a stream's own, such as a pipe. Set the first two members, and zero `events`. */
struct watcher {
    struct stream *stream;
    int fd;
    uint32_t events;
};

/* Each function returns false to close the stream at once. */
struct stream_type {
    size_t size; /* of its state, which starts with a struct stream and is otherwise zeroed */

    /* Takes the supervisor's next frame. */
    bool (*take)(struct init *init, struct stream *stream, struct frame *frame);

    /* Moves what can be moved without blocking, and sets its watchers. It is called after anything has happened to the
     * stream or one of them, and again soon if it sets `has_more` and there is room. */
    bool (*pump)(struct init *init, struct stream *stream);

    /* Frees its state, and closes its watchers. */
    void (*close)(struct init *init, struct stream *stream);
};

struct stream {
    const struct stream_type *type;
    struct stream_header header;
    struct channel channel;
    bool is_full;  /* set by its kind: take no more frames for now */
    bool has_more; /* set by its kind, for one turn */
    bool is_done;  /* set by its kind: close once all is sent */
    struct watcher watcher;
    LIST_ENTRY(stream) link;
};

struct streams {
    int events; /* an epoll descriptor: readable when streams_serve() is due */
    struct watcher listener;
    LIST_HEAD(, stream) all;
};

/* Returns the supervisor's end of the listening socket, or -1 with errno. */
MUST_CHECK int streams_open(struct streams *streams);

/* Does a bounded share of what is ready. */
void streams_serve(struct init *init);

/* Gives a stream a turn, after something has changed that no watcher shows. It may close the stream. */
void stream_advance(struct init *init, struct stream *stream);
void stream_close(struct init *init, struct stream *stream);

static inline bool stream_has_room(const struct stream *stream)
{
    return channel_unsent(&stream->channel) < STREAM_WINDOW;
}

/* `events` is for epoll, and 0 stops watching. Sets errno on failure. */
MUST_CHECK bool watcher_set(struct init *init, struct watcher *watcher, uint32_t events);
void watcher_close(struct init *init, struct watcher *watcher);
