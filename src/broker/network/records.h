/* From the helper's records and an init's refusals to the items of `host_requests` and `denials`. Neither is trusted.
 */
#pragma once

#include "broker/network/network.h"

/* What network_collect() has appended, as it is read. */
struct records {
    struct frame rest;
    uint64_t unrecorded; /* for which there was no room */
    bool has_unrecorded_effect;
};

struct records records_open(const struct buffer *collected);

/* Adds the next to the call's lists, and sets `trouble` to its error, which may have no type. False after the last. */
MUST_CHECK bool records_take(struct records *records, struct host_call *call, struct error *trouble);

/* The same for the payload of a FRAME_REFUSED. False if it is malformed. A slight one is most often a program that is
 * waiting for its own server. */
MUST_CHECK bool records_take_refusal(struct slice payload, bool is_task, struct host_call *call, struct error *trouble,
                                     bool *is_slight);
