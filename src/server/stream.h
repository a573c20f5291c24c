/* An answer as server-sent events. Its head waits for the first of them, so that a refusal can still be a plain one. */
#pragma once

#include "server/exchange.h"

struct stream {
    struct exchange *exchange;
    pthread_mutex_t lock;
    struct buffer unsent;
    struct buffer cut[2]; /* of stdout and stderr: the start of a character */
    uint64_t last_sent;
    uint64_t patience;      /* how much longer the reader may hold up the run, in all */
    const char *last_event; /* its name; "result" unless it is changed */
    bool is_broken;
    LIST_ENTRY(stream) link;
    const char *type; /* NULL for server-sent events */
};

bool stream_is_wanted(const struct exchange *exchange);
void stream_open(struct stream *stream, struct exchange *exchange);

/* From any thread. `number` is 1 or 2, and `json` is one line. */
void stream_print(struct stream *stream, int number, struct slice bytes);
void stream_send(struct stream *stream, const char *event, struct slice json);

/* Ends the comments that keep it alive. Afterwards the exchange says whether it has begun to be answered. */
void stream_quieten(struct stream *stream);

/* After stream_quieten(): sends the last event, unless `result` is NULL, and frees the stream. */
void stream_close(struct stream *stream, const struct buffer *result);

/* A stream of another type has no events and no comments: only what is written. stream_end() sends `last` and frees
 * it. If `last` is NULL the connection is cut, so that the client sees that the answer is not whole. */
void stream_open_raw(struct stream *stream, struct exchange *exchange, const char *type);
void stream_write(struct stream *stream, const struct buffer *bytes);
void stream_end(struct stream *stream, const struct buffer *last);

/* Sends a comment on each that has been quiet for a while. It does not block. */
void streams_keep_alive(struct server *server);
