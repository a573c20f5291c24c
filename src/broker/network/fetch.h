/* One HTTP request that the supervisor has the egress helper make. Only frames come back. */
#pragma once

#include "broker/network/network.h"

struct fetch {
    struct channel channel;
    struct fetch_response response; /* after FETCH_HEAD. This and the next last until the next event. */
    struct slice data;
    enum wait_result waited; /* after FETCH_WAITED */
    bool may_have_acted;     /* false only after a failure that came before anything was sent */
    bool has_head;
};

#define SCOPED_FETCH __attribute__((cleanup(fetch_close)))

enum fetch_event {
    FETCH_HEAD,
    FETCH_DATA,
    FETCH_END,
    FETCH_FAILED, /* the error says how */
    FETCH_WAITED,
};

/* Close it either way. */
MUST_CHECK bool fetch_start(struct fetch *fetch, struct network *network, const struct fetch_request *request,
                            struct error *error);

/* More of a body that is streamed. It returns once the helper has taken that, or will take no more. */
MUST_CHECK enum wait_result fetch_write(struct fetch *fetch, struct slice bytes, bool is_last, struct wait wait);

MUST_CHECK enum fetch_event fetch_next(struct fetch *fetch, struct wait wait, struct error *error);

/* It stops the request, if that is not over. */
void fetch_close(struct fetch *fetch);
