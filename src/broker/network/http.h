/* HTTP as a call to the host, for a guest that has no sockets. A body that is not over at once becomes a numbered
 * stream, which further calls write or read. The helper decides every request. */
#pragma once

#include "broker/network/fetch.h"

/* Answers a call of the kind "http". */
void http_serve(struct host_call *call);

/* For any call that makes a request: waits for its next event, without counting time at a gate. It is never
 * FETCH_WAITED, and a failure is the call's error. */
MUST_CHECK enum fetch_event http_await(struct host_call *call, struct fetch *fetch);

/* Adds the requests that have ended to the call's lists. */
void http_note_records(struct host_call *call);

void http_streams_close(struct network *network);
