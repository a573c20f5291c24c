/* The init's side of the streams of wire/stream.h, and the event loop that serves them. Nothing here may block: the
 * same thread keeps the sandbox's limits. */
#pragma once

#include <sys/epoll.h>
#include <sys/queue.h>
#include <sys/resource.h>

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

    /* The rest are for a kind that calls stream_wake(), and are called only while the stream has a role. They must not
     * close a stream, nor call stream_rest(): `pump` follows `reap`, and each sample of the limits. */

    /* The init has reaped a child that `owns` had just claimed. True if there is news for `pump`. */
    bool (*reap)(struct init *init, struct stream *stream, pid_t process, int status, const struct rusage *usage);
    bool (*owns)(struct init *init, struct stream *stream, pid_t process);

    /* Sets `own_cpu`. It is not called for an exec that is all that runs, since that pays for everything. */
    void (*sample)(struct init *init, struct stream *stream);
};

enum stream_role {
    ROLE_NONE,
    ROLE_EXEC,    /* its CPU time is its own */
    ROLE_SPAWNED, /* its CPU time comes out of `total_cpu` */
};

struct stream {
    const struct stream_type *type;
    struct stream_header header;
    struct channel channel;
    bool is_full;      /* set by its kind: take no more frames for now */
    bool has_more;     /* set by its kind, for one turn */
    bool is_done;      /* set by its kind: close once all is sent */
    uint64_t deadline; /* set by its kind: when it is next to be pumped, or 0. It is zeroed then. */
    uint64_t own_cpu;  /* set by its kind: what its processes have used so far */

    uint64_t cpu;  /* that it has been charged */
    uint64_t peak; /* the sandbox's memory, while it had its role */
    /* The limit for which some or all of its processes were killed. ENDING_DISK holds even if its process has
     * succeeded, and may be set by stream_rest(). */
    enum ending ending;

    enum stream_role role;
    uint64_t ram;
    uint64_t blamed_until; /* when ENDING_MEMORY lapses, if its process has lived on */
    bool has_entered;
    bool is_due;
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

/* Whether one is open that the supervisor will close at idle_timeout. It keeps no such watch over an open file. */
bool streams_are_supervised(const struct streams *streams);

/* For the streams that wait for a time. */
uint64_t streams_next_due(const struct streams *streams);
void streams_serve_due(struct init *init, uint64_t now);
void streams_note_tick(const struct streams *streams);

/* Goes through those that have a role, from NULL to NULL. */
struct stream *streams_next_running(const struct streams *streams, const struct stream *after);
struct stream *streams_find_owner(struct init *init, pid_t process);
void streams_close_copy(struct init *init, uint64_t copy);

/* Makes its copy the active one, whose files are at /sandbox and /tmp. It is for while the supervisor's operation has
 * its turn. Sets errno on failure: ESRCH if the copy has gone. */
MUST_CHECK bool stream_enter(struct init *init, struct stream *stream);

/* The init may then go back to another copy that has something running. Closing does this too. */
void stream_leave(struct init *init, struct stream *stream);
bool stream_is_active(const struct init *init, const struct stream *stream);

/* For a stream that has entered, and is about to start a process: keeps the sandbox awake. Sets errno on failure:
 * EDQUOT if `total_cpu` is spent. */
MUST_CHECK bool stream_wake(struct init *init, struct stream *stream, enum stream_role role, uint64_t ram);

/* Its process has ended: `cpu` and `ending` become final, and the sandbox may freeze. Closing does this too. */
void stream_rest(struct init *init, struct stream *stream);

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
