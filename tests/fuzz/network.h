/* The egress helper as threads of this process, which every target is linked with. Its hosts are those of hosts.h. A
 * sleep of the supervisor's ends at once. */
#pragma once

#include "broker/broker.h"
#include "hosts.h"

/* Makes a guest's calls, and appends the replies. They are separated by vertical tabs, and the fields of each are a
 * head and a body. False if one fails. */
bool network_call(const struct policy *policy, struct slice calls, struct buffer *replies);

/* Has the descriptors of each FRAME_EGRESS_OPEN lent to `take`, in place of the helper. */
void network_replace_helper(void (*take)(const int *fds));

/* Waits for the helper's threads to end, and closes the hosts. */
void network_settle(void);

/* Checks that the call's host requests and denials are JSON. */
void check_records(const struct host_call *call);
