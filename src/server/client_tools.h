/* A client's own functions as tools. A call of one is an event on the stream of the request that declared it, and the
 * client answers in a request of its own. */
#pragma once

#include "server/stream.h"

/* Those of one request. It starts zeroed, and must not move once it is open. */
struct client_tools {
    struct stream *stream; /* NULL unless it is open */
    const struct token *token;
    LIST_HEAD(, client_call) calls; /* unanswered; guarded, as `link` is, by the server's `client_tools_lock` */
    LIST_ENTRY(client_tools) link;
};

/* From any thread: sends the call's event. */
void client_tools_call(struct client_tools *tools, struct stream *stream, struct slice name, cloche_call *call,
                       struct slice arguments);

/* Once the run is over: fails the calls that are still open. */
void client_tools_close(struct client_tools *tools);
